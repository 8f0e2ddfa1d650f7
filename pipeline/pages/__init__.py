"""The HTML that reports share."""
