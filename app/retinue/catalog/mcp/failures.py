"""The errors of a connection to an MCP server."""


class Failure(Exception):
    """Why a server could not be used, in words for people."""


class NoAnswer(Failure):
    """A request was sent, and the time or the connection ended before its answer came."""
