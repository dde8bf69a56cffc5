"""The fast CPU backend: Python lowers the tree to a list of ops, which a small C++ core runs."""
