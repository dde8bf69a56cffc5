"""The readable backend: ordinary PyTorch modules, built from the tree."""
