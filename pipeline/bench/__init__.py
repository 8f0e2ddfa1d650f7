"""`python -m pipeline.run bench`: what the pipeline adds to the cost of the loops, and how it scales."""
