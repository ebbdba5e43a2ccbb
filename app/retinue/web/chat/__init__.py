"""`/chat`, the same chat beside the editor, and the Inbox of runs that wait for a person."""
