"""Trials, and how they run on Ray Tune."""
