"""Conversations and runs: accepting them, carrying them out, and reading what happened."""
