"""Unsaved edits to skills and Program files, kept for each user."""
