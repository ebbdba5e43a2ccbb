"""Published revisions, and what they pin."""
