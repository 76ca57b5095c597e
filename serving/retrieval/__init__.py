"""Choosing the candidates of a rank call that names none."""
