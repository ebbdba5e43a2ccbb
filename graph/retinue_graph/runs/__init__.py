"""Runs, conversations and test suites."""
