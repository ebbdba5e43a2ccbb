"""Users, groups, tokens, notices and the audit log."""
