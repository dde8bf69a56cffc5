"""Grids of numbers, as text and as pictures."""
