"""An agent's config, and its preview."""
