"""Describes what a transformer computes, as a typed tree that needs no weights and no array library."""
