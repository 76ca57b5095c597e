"""Versions, their lineage, and the gate that decides which one is live."""
