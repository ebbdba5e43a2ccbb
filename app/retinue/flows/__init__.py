"""Slots, verifiers, routes and their targets, as a run uses them."""
