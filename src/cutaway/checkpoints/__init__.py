"""Hugging Face folders: finding, reading and writing their configs, weights and tokenizers."""
