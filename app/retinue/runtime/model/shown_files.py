"""Giving a model the files of a request, each in the form that `file_forms.py` chooses."""

from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage, TextContent

from retinue.conversations.content import Content, FilePart
from retinue.conversations.files import content_of_file, text_of_file
from retinue.conversations.uploads import Upload
from retinue.core.problems import Code, Problem
from retinue.runtime.attempt.attempt import Attempt
from retinue.runtime.events import Notice
from retinue.runtime.file_forms import NOTICE_KEY, Choice, Form, choose_forms, picture_tokens
from retinue.runtime.model.sent_files import SentFile, pieces_in, with_pieces
from retinue.runtime.model.transcript import asked

_Pieces = list[str | SentFile]


class ShownFiles:
    """Reads each file once in an attempt, and lets go of those that a request has no more room for."""

    def __init__(self, attempt: Attempt, assets: Sequence[Upload]) -> None:
        self._attempt = attempt
        self._assets = {asset.part.id: asset for asset in assets}
        self._loaded: dict[str, tuple[Choice, _Pieces]] = {}

    def opening(self) -> list[ModelMessage]:
        """Return a message with the binary instruction files, if there are any. No system prompt can hold them."""
        parts = tuple(asset.part for asset in self._assets.values())
        return [asked(Content.of("The files that are part of your instructions:") + Content(parts))] if parts else []

    async def load(self, messages: Sequence[ModelMessage]) -> None:
        """Choose the forms for a request with these messages. The run gets a notice of whatever is lost."""
        attempt = self._attempt
        files: list[FilePart] = [piece.metadata for piece in pieces_in(messages) if isinstance(piece, TextContent)]
        # The instructions' files count as the newest, so they always have room.
        choices = choose_forms(attempt.snapshot.model, sorted(files, key=lambda file: file.id in self._assets))
        self._loaded = {key: loaded for key, loaded in self._loaded.items() if loaded[0] == choices.get(key)}
        for file in files:
            if file.id in self._loaded:
                continue
            choice = choices[file.id]
            self._loaded[file.id] = choice, await self._pieces(file, choice)
            if choice.cause:
                given = "text" if choice.form is Form.TEXT else "name"
                problem = Problem(
                    Code.UNAVAILABLE, f'The model is given only the {given} of "{file.name}". {choice.cause}'
                )
                await attempt.note(NOTICE_KEY + file.id, Notice(problem=problem))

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

    async def _pieces(self, file: FilePart, choice: Choice) -> _Pieces:
        if choice.form is Form.NAME:
            return [f'[The file "{file.name}" is here, but you can\'t be shown it. {choice.cause}]']
        read = self._attempt.host.database.read_slowly
        asset = self._assets.get(file.id)
        text = asset.text if asset else await read(text_of_file, file)
        if choice.form is Form.TEXT:
            return [file.quoting(text)]
        content = asset.content if asset else await read(content_of_file, file)
        sent = SentFile(content, media_type=file.media_type, identifier=file.id)
        sent.text = text
        sent.picture_tokens = picture_tokens(file)
        return [f'[The file "{file.name}":]', sent]
