"""The one training step. A loop declares its phases, a `Trainer` takes its steps, and the caller saves and logs."""
