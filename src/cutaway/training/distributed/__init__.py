"""Training on several devices: the process group, and how the model is sharded or replicated."""
