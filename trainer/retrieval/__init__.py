"""Building the indexes that travel with a version."""
