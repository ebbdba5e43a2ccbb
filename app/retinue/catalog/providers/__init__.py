"""Providers and their language models."""
