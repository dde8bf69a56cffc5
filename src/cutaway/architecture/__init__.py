"""The one description of a transformer: a typed tree, with no weights and no array library."""
