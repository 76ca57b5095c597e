"""From examples to a measured candidate, on a schedule."""
