"""Accepting a run: its config is resolved and pinned, and it is queued."""
