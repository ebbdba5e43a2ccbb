"""The pages of what exists on the installation."""
