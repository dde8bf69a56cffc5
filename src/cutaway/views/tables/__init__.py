"""Tables of text, for a terminal, Markdown, LaTeX and a notebook, and the tables of costs."""
