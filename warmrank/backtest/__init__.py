"""Replaying files through the real pipeline in simulated time, and saying how the model did."""
