"""Requests that leave the server."""
