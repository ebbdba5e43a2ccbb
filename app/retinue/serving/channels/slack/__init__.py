"""A Slack app: the Events API in, the Web API out."""
