"""Adapters, which run in place of the built-in loop."""
