"""What exists on the installation."""
