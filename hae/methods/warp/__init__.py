"""The warp method."""
