"""All that is for looking at: diagrams, heat maps, cost tables and the explorer."""
