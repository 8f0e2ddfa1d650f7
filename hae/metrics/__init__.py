"""Scores of generated images, their baselines, and the classifier study."""
