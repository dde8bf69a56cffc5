"""Draws architectures. A tree is first turned into a Diagram, from which each output format is made."""
