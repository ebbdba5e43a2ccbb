"""Saved agents, their revisions and people's drafts."""
