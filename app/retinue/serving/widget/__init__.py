"""The chat that a web site embeds with one script tag."""
