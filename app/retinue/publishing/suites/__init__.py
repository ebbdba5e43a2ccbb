"""Test suites: scripted conversations with an agent, and what is expected of them."""
