"""Generating text: sampling, streaming, batching and chat."""
