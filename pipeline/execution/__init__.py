"""What a stage is given, when it must run, and what runs it."""
