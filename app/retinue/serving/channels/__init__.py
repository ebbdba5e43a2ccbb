"""An agent in a chat service. Messages in and replies out are rows, so any server can go on where another stopped."""
