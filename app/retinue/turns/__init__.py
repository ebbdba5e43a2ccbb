"""A turn is a person's message and its answer: starting one, following it, and what its reader may see of it."""
