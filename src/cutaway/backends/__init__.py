"""Two ways to run an Architecture, behind one small protocol."""
