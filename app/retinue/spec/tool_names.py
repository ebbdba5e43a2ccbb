"""What the catalog calls an MCP server's tool."""

import hashlib
import re

MAX_NAME = 64
_DIGEST = 12
_ODD = re.compile(r"[^a-zA-Z0-9_-]+")
_DERIVED = re.compile(rf"-[0-9a-f]{{{_DIGEST}}}$")


def catalog_name(server_id: str, name: str) -> str:
    """It depends on nothing else, so a tool keeps it whatever happens to its siblings."""
    plain = f"{server_id}__{name}"
    # A name that looks derived is derived too, or it could take another tool's.
    if name and len(plain) <= MAX_NAME and not _ODD.search(name) and not _DERIVED.search(name):
        return plain
    digest = hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:_DIGEST]
    return f"{_ODD.sub('_', plain)[: MAX_NAME - _DIGEST - 1]}-{digest}"
