"""Retinue with the rule of release 0.1.0: an edit to a draft's only field moves its base to the page's revision."""

from dataclasses import replace

from retinue.agents.drafts import draft_edits
from retinue.cli import main

put = draft_edits._Editing.put


def put_and_move_the_base(editing, draft, path, value, shown):
    if draft.paths == [path] and editing.saved is not None:
        moved = replace(draft.edits[path], base=editing.saved.get(path), revision=editing.seen.revision)
        draft = replace(draft, edits={path: moved})
    return put(editing, draft, path, value, shown)


draft_edits._Editing.put = put_and_move_the_base
main()
