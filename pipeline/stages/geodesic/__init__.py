"""The stages of the paper's method."""
