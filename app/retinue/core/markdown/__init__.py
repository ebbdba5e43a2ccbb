"""The Markdown that models write, as every chat reads it."""
