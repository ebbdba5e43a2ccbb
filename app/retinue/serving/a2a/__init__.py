"""Serving other agents, by the A2A protocol."""
