"""The forms and the diagram of the Flow view."""
