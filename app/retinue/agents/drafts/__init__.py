"""Each person's unsaved edits to an agent."""
