"""Asking the model, round by round."""
