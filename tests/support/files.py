"""Files to attach."""

import base64
import struct
import zlib
from pathlib import Path

FILE = "id name mediaType size"
WORD_FILE = (Path(__file__).parents[1] / "converting" / "samples" / "shipping.docx").read_bytes()


def png(shade=0):
    """A picture of one colour. Each shade gives other bytes."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = (b"\0" + bytes([36, 87, shade]) * 64) * 48
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 64, 48, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b"")


def encoded(content):
    return base64.b64encode(content).decode()


def data_url(content, media_type="image/png"):
    return f"data:{media_type};base64,{encoded(content)}"


def try_upload(api, name, content):
    return api.send("uploadFile", f"file {{ {FILE} }}", name=name, base64=encoded(content))


def upload(api, name, content):
    """Returns the file's id."""
    return api.ok("uploadFile", "file { id }", name=name, base64=encoded(content))["file"]["id"]


def holds(value, part):
    """Whether a request has, at any depth, an object with these fields."""
    if isinstance(value, dict):
        return part.items() <= value.items() or holds(list(value.values()), part)
    return isinstance(value, list) and any(holds(item, part) for item in value)
