"""`hae explore`: a local page on which to try a model. Serving it needs the `explore` extra."""
