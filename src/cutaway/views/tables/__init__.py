"""Tables of text, for a terminal, Markdown and a notebook, and the tables of costs."""
