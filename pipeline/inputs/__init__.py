"""What a run reads from outside its store."""
