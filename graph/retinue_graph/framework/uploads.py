"""A file in a request, which is given as text or as base64, and a stored one in an answer."""

from base64 import b64decode

import strawberry

from retinue.core.problems import Code, refusal
from retinue_graph.framework.common import doc


@strawberry.type(name="File", description="A message's attachment, or a file that a tool returned.")
class FileType:
    id: strawberry.ID = doc("For `attachments` and `fileContent`.")
    name: str = doc("Its name, without a folder.")
    media_type: str = doc("Pictures and PDFs are known by their content, and the rest by their names.")
    size: int = doc("In bytes.")
    sha256: str = doc("The hash of its content, which the log vouches for.")


def decoded(base64: str, path: str) -> bytes:
    try:
        return b64decode("".join(base64.split()), validate=True)
    except ValueError:
        raise refusal(Code.INVALID, "This is not base64.", path) from None


def content_of(text: str | None, base64: str | None) -> bytes:
    """Of one of an input's `files`."""
    if text is not None and base64 is None:
        return text.encode(errors="replace")
    if base64 is not None and text is None:
        return decoded(base64, "files")
    raise refusal(Code.INVALID, "Give each file either text or base64.", "files")
