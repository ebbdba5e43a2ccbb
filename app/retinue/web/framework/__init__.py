"""What every page stands on: the guard, the request, templates and form values."""
