"""The stages of the `warp` method."""
