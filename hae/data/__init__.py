"""Image sources, class splits and the Arrow image table."""
