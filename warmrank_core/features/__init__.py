"""From profiles and fields to model inputs, defined once for training and serving."""
