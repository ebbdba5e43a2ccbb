"""Sending a request to an agent elsewhere, over A2A."""
