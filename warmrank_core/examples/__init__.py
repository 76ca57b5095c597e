"""Labelled examples as ingest stores them and as the trainer reads them."""
