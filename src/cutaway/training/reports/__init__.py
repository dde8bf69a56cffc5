"""What people read about a run: its progress, its model card, and its comparison with others."""
