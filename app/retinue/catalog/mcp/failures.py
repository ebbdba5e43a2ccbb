class Failure(Exception):
    """Why a server could not be used, in words for people."""
