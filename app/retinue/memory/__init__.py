"""Spaces and their entries."""
