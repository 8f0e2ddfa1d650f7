"""Apply one edit to an image of any kind, and to its masks and boxes."""
