"""The generation methods."""
