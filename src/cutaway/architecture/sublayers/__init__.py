"""The insides of a block's sublayers, as transformer.py builds them from a Recipe."""
