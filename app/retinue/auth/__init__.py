"""Users, and the credentials that prove who they are."""
