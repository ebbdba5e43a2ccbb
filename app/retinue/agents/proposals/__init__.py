"""Agents' requests for secrets, and people's decisions on them."""
