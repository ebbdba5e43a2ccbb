"""Putting an installation in place: from a backup, or from its SQLite database."""
