"""Callable tools: built-in ones, typed Python functions and applications."""
