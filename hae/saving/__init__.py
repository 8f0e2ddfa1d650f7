"""Models on disk and in a registry."""
