"""The folder of a run: how it is prepared, and its record, checkpoints and model card."""
