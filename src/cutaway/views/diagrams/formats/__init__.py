"""The renderers: each turns a Diagram into one output format."""
