"""Tells staff that a handoff is waiting. A notice carries a link to the Inbox, and no right to answer."""
