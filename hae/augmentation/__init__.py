"""`hae augment`: fill up a data set's rare classes, and measure whether that helps."""
