"""What every method has in common: its interface, its options, and the fields through which pixel edits are made."""
