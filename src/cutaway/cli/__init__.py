"""The `cutaway` command. It parses, calls the public API and prints."""
