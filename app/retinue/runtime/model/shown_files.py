"""Giving a model the files of a request, each in the form that `file_forms.py` chooses."""

from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage, TextContent

from retinue.conversations.content import FilePart
from retinue.conversations.files import content_of_file, text_of_file
from retinue.core.db import Session
from retinue.core.problems import Code, Problem
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.events import Notice
from retinue.runtime.file_forms import Choice, Form, choose_forms, picture_tokens
from retinue.runtime.model.sent_files import SentFile, pieces_in, with_pieces

_Pieces = list[str | SentFile]


class ShownFiles:
    """Reads each file once in an attempt, and lets go of those that a request has no more room for."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._loaded: dict[str, tuple[Choice, _Pieces]] = {}

    async def load(self, messages: Sequence[ModelMessage]) -> None:
        """Choose the forms for a request with these messages. The run gets a notice of whatever is lost."""
        attempt = self._attempt
        files: list[FilePart] = [piece.metadata for piece in pieces_in(messages) if isinstance(piece, TextContent)]
        choices = choose_forms(attempt.snapshot.model, files)
        self._loaded = {key: loaded for key, loaded in self._loaded.items() if loaded[0] == choices.get(key)}
        for file in files:
            if file.id in self._loaded:
                continue
            choice = choices[file.id]
            self._loaded[file.id] = choice, await attempt.host.database.read_slowly(_read, file, choice)
            if choice.cause:
                given = "text" if choice.form is Form.TEXT else "name"
                problem = Problem(
                    Code.UNAVAILABLE, f'The model is given only the {given} of "{file.name}". {choice.cause}'
                )
                await attempt.note(f"file:{file.id}", Notice(problem=problem))

    def filled(self, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        """Put the loaded files in the place of their markers."""
        given: set[str] = set()

        def fill(piece: str | TextContent) -> _Pieces:
            if isinstance(piece, str):
                return [piece]
            file: FilePart = piece.metadata
            if file.id in given:
                return [f'[The file "{file.name}" again, as above.]']
            given.add(file.id)
            return self._loaded[file.id][1]

        return with_pieces(messages, fill) if self._loaded else list(messages)


def _read(session: Session, file: FilePart, choice: Choice) -> _Pieces:
    if choice.form is Form.NAME:
        return [f'[The file "{file.name}" is here, but you can\'t be shown it. {choice.cause}]']
    text = text_of_file(session, file)
    if choice.form is Form.TEXT:
        return [file.quoting(text)]
    sent = SentFile(content_of_file(session, file), media_type=file.media_type, identifier=file.id)
    sent.text = text
    sent.picture_tokens = picture_tokens(file)
    return [f'[The file "{file.name}":]', sent]
