"""The HTTP server: events in, rankings out."""
