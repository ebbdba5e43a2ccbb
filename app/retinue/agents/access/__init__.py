"""Who may use an agent, and what an agent may use."""
