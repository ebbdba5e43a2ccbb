"""Agents, with their drafts, versions, keys and channels."""
