"""The hook through which the runs that hold copies of entries learn that those are deleted."""

from collections.abc import Sequence
from typing import Literal

from retinue.core.db import Session
from retinue.core.hooks import Hook

Deleted = Literal["entry_id", "document_id", "space_key"]

# It gets what was deleted: entries, or all the entries of documents or of spaces. Then their ids.
entries_deleted: Hook[[Session, Deleted, Sequence[str]], None] = Hook()
