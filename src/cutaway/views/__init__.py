"""Everything that displays a model or a result: diagrams, heat maps, cost tables and the explorer."""
