"""The ways in for those who have no account."""
