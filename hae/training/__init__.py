"""One loop for each model. A loop is a generator over a state; its caller saves and logs."""
