"""How good a set of scores is, and how sure we can be."""
