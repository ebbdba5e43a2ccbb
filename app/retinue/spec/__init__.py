"""An agent's typed config, and how it is changed and compared. No I/O."""
