"""The list of agents, and the views that edit an agent's draft."""
