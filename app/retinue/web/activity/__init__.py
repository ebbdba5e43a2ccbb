"""Runs, with their figures and charts."""
