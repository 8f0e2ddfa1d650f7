"""What every training loop shares. A loop is a generator over a state; its caller saves and logs."""
