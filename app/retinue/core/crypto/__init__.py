"""The instance key, and what is sealed with it."""
