"""A config as it is stored: managed files apart from the rest, so that lists and readiness never load them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from sqlalchemy import bindparam, tuple_
from sqlmodel import col, select

from retinue.agents.tables import FileText
from retinue.core.data.canonical import Document, text_hash
from retinue.core.db import Session
from retinue.spec.config import NamedConfig, stored_config
from retinue.spec.patch import Leaves, Patch

_FILES = ("workspace", "files")
_TEXTS = select(FileText.agent_key, FileText.hash, FileText.text).where(
    col(FileText.agent_key).in_(bindparam("keys", expanding=True)),
    tuple_(col(FileText.agent_key), col(FileText.hash)).in_(bindparam("pairs", expanding=True)),
)
_LAST_TEXTS = "texts of managed files"


@dataclass(frozen=True)
class Stored:
    agent_key: int
    fields: Document
    files: dict[str, str]  # Hash by path.

    @cached_property
    def config(self) -> NamedConfig:
        """The parsed config, without the managed files' text."""
        return stored_config(NamedConfig, self.fields)

    def document(self, session: Session) -> Document:
        return documents(session, [self])[0]


def split(document: Document) -> tuple[Document, dict[str, str]]:
    """Return the document without its managed files, and those files' text by path."""
    return Patch({_FILES: None}).apply(document), document.get("workspace", {}).get("files", {})


def hashes(texts: Mapping[str, str]) -> dict[str, str]:
    return {path: text_hash(text) for path, text in texts.items()}


def keep_texts(session: Session, stored: Stored, texts: Mapping[str, str], known: Mapping[str, str]) -> None:
    for path, digest in stored.files.items():
        if known.get(path) != digest:
            session.insert_new(FileText(agent_key=stored.agent_key, hash=digest, text=texts[path]))


def documents(session: Session, configs: Sequence[Stored]) -> list[Document]:
    """Return the configs as whole documents, files included, in one query at most."""
    wanted = {(stored.agent_key, digest) for stored in configs for digest in stored.files.values()}
    if not wanted:
        return [stored.fields for stored in configs]
    # A transaction often asks for one document several times. Only the last answer is kept, since it may ask for many.
    texts: dict[tuple[int, str], str] = session.info.get(_LAST_TEXTS, {})
    if not wanted <= texts.keys():
        rows = session.run(_TEXTS, keys=list({key for key, _ in wanted}), pairs=list(wanted))
        texts = session.info[_LAST_TEXTS] = {(key, digest): text for key, digest, text in rows}

    def whole(stored: Stored) -> Document:
        files: Leaves = {(*_FILES, path): texts[stored.agent_key, digest] for path, digest in stored.files.items()}
        return Patch(files).apply(stored.fields) if files else stored.fields

    return [whole(stored) for stored in configs]


class ManagedFiles(Mapping[str, str]):
    """An agent's managed files by path. Each text is read only when it is asked for."""

    def __init__(self, session: Session, stored: Stored) -> None:
        self._session = session
        self._stored = stored

    def __contains__(self, path: object) -> bool:
        return path in self._stored.files

    def __getitem__(self, path: str) -> str:
        return self._session.get_one(FileText, (self._stored.agent_key, self._stored.files[path])).text

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored.files)

    def __len__(self) -> int:
        return len(self._stored.files)
