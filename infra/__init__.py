"""Services for one machine, and deployment files for real clusters."""
