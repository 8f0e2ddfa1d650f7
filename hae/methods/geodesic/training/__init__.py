"""The training loops of the paper's three networks."""
