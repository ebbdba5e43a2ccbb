"""Plan, apply, export and import."""
