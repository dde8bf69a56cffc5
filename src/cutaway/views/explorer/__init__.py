"""The explorer: one page in which a model's diagram shows the values of a real run."""
