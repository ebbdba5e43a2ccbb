"""What exists on this installation. Agents refer to it by name."""
