"""Runs that Python code starts: from a script, from an Agent's method, or from a Program that a model called."""
