"""Background work that survives a restart: runs, deliveries, and whatever else a row of the database waits for."""
