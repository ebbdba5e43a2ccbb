"""The Tests view."""
