"""The command line: its options, its checks and what it prints."""
