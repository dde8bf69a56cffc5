"""The one reader of the files that hold texts, as people really save them."""
