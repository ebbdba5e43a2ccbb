"""Checking the chains of events and audit entries."""
