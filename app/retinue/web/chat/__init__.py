"""The chat beside the editor."""
