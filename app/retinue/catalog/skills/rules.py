"""What a skill may be called and may hold, however it arrives."""

import re
import unicodedata
from pathlib import PureWindowsPath
from typing import Annotated

from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from retinue.core.data.validation import NOT_BLANK, storable
from retinue.core.problems import Code, refusal

MANIFEST = "SKILL.md"
MAX_NAME = 64
MAX_DESCRIPTION = 16_000
MAX_BODY_BYTES = 2**20
MAX_FILES = 2_000
MAX_FOLDER_BYTES = 32 * 2**20
MAX_PATH = 512


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", text):
        raise ValueError("Start with a lower-case letter or a digit, then use a-z, 0-9, _ and -.")
    return text


def _within_size(text: str) -> str:
    if len(text.encode()) > MAX_BODY_BYTES:
        raise PydanticCustomError("over_limit", "{limit}", {"limit": "1 MiB for a skill's body"})
    return text


def _category(text: str) -> str:
    if "," in text or not text.isprintable():
        raise ValueError("A category is one line without commas.")
    return text.strip()


SkillName = Annotated[str, Field(max_length=MAX_NAME), AfterValidator(_name)]
Description = Annotated[str, Field(max_length=MAX_DESCRIPTION), NOT_BLANK]
Body = Annotated[str, AfterValidator(_within_size)]
Category = Annotated[str, Field(max_length=128), NOT_BLANK, AfterValidator(_category)]
Categories = Annotated[list[Category], Field(max_length=100), AfterValidator(lambda names: sorted(set(names)))]


def name_from(title: str) -> str:
    """Return the skill name that is nearest to the title, or "" if the title has no Latin letter or digit."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", title) if not unicodedata.combining(char))
    return re.sub(r"[^a-z0-9_-]+", "-", letters.casefold()).strip("-_")[:MAX_NAME]


def is_manifest(path: str) -> bool:
    return path.lower() == MANIFEST.lower()


def plain_path(path: str) -> str:
    """Return the one spelling of a path inside a skill.

    Windows zips separate with backslashes, and macOS decomposes accents.
    """
    if len(path) > MAX_PATH:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a path is {MAX_PATH} characters.", "files")
    if storable(path) != path or re.search(r"[\x00-\x1f]", path):
        raise refusal(Code.INVALID, f"The path {path!a} has a control character.", "files")
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    plain = "/".join(part for part in parts if part not in ("", "."))
    if path.startswith(("/", "\\")) or PureWindowsPath(plain).drive:
        raise refusal(Code.INVALID, f'"{path}" is an absolute path. Paths are relative to the skill.', "files")
    if ".." in parts:
        raise refusal(Code.INVALID, f'"{path}" leaves the skill with "..".', "files")
    if not plain.strip():
        raise refusal(Code.INVALID, "A file needs a path, such as references/guide.md.", "files")
    return plain


def check_extent(files: int, size: int) -> None:
    if files > MAX_FILES:
        raise refusal(Code.LIMIT_EXCEEDED, f"The limit for a skill is {MAX_FILES:,} files.", "files")
    if size > MAX_FOLDER_BYTES:
        raise refusal(Code.LIMIT_EXCEEDED, "The limit for a skill is 32 MiB unpacked.", "files")
