"""MCP servers, their stored tool lists, and the connections to them."""
