"""The model as it is trained: its head, its initial weights and its loss."""
