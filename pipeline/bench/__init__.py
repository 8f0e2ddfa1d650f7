"""`pipeline.run bench` and `rehearse`: what the pipeline costs, and how that scales."""
