"""What a model costs to hold and to run: counted from its description, or timed."""
