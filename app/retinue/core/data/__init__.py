"""Reading, checking and comparing users' documents and texts."""
