"""Publishing an agent, and its widget and channels."""
