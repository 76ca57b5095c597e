"""`fit` and `predict`: the same model on a flat table that has its labels already."""
