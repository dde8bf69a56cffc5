"""Reading and saving a checkpoint's tokenizer, and running its chat template."""
