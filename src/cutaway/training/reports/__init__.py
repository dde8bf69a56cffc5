"""What people read about a run: its progress, and its comparison with others."""
