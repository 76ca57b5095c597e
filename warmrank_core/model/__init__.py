"""The artefact that is served, and its scorer."""
