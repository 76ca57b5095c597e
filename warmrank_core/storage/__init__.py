"""The three seams (log, store, files) and the two structures kept in files (journals and tapes)."""
