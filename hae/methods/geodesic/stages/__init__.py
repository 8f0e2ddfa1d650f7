"""The stages that train the paper's networks."""
