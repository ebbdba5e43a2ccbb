"""What one process knows and may do while it works on a run."""
