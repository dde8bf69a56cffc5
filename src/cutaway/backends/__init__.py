"""The two backends that run an Architecture, native and PyTorch. Both follow protocol.py."""
