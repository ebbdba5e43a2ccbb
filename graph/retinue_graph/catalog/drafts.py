"""Your drafts of skills and Program files."""

from datetime import datetime
from typing import Annotated

import strawberry
from strawberry import Parent

from retinue.catalog.drafts import store
from retinue.catalog.drafts.set_aside import SetAside
from retinue.catalog.drafts.store import CatalogDraft, Edit, ListedDraft
from retinue.catalog.drafts.subjects import Subject, SubjectKind
from retinue.core.actor import Permission
from retinue.core.problems import Code, refusal
from retinue.spec.merge import Choice, Overlap
from retinue_graph.framework.common import Payload, answering, computed, doc, optional
from retinue_graph.framework.context import Info

strawberry.enum(SubjectKind, name="CatalogDraftKind", description="What a catalog draft is of.")


@strawberry.type(name="CatalogDraftSubject", description="What a catalog draft is of.")
class SubjectType:
    kind: SubjectKind = doc("Its kind.")
    name: str = doc("The skill's id, or the Program file's name. Empty for a new one.")
    path: str = doc("For a skill's file, its path. Empty for a new one.")


@strawberry.input(description="What a catalog draft is of.")
class CatalogDraftSubjectInput:
    kind: SubjectKind = doc("Its kind. A Program file takes an admin.")
    name: str = doc("The skill's id, or the Program file's name. Leave it out for a new one.", default="")
    path: str = doc("For a skill's file, its path. Leave it out for a new one.", default="")

    def subject(self) -> Subject:
        return Subject(self.kind, self.name, self.path)


@strawberry.type(name="CatalogDraftOverlap", description="Lines that your draft and a later save have both changed.")
class OverlapType:
    line: int | None = doc("Where they begin in the saved text, from 1.")
    base: str = doc("The lines as your draft found them.")
    saved: str = doc("As they are saved.")
    mine: str = doc("As your draft has them.")


@strawberry.type(description="One text of a catalog draft. Its lines end in LF.")
class CatalogDraftText:
    field: str = doc("Such as `body` or `source`.")
    text: str = doc("What your draft has, or else what is saved.")
    is_changed: bool = doc("Whether your draft changes it.")
    overlaps: list[Overlap] = doc("What a save needs a choice for.", list[OverlapType])


@strawberry.input(description="A new text for one field.")
class CatalogDraftEditInput:
    field: str = doc("One of the draft's `texts`.")
    base: str = doc("The text that you read and changed. A field that the draft has changed keeps its first base.")
    text: str = doc("The new text.")


@strawberry.type(name="CatalogSetAside", description="A text that lost a choice of yours. Only you see it.")
class SetAsideType:
    id: strawberry.ID = doc("Pass it to `putBackCatalogText`.")
    field: str = doc("One of the draft's `texts`.")
    kept: str = doc("The whole text, as your choice left it.")
    text: str = doc("The same, with the lines that were not chosen.")
    is_own: bool = doc("Whether those lines were in your draft. Otherwise they were saved.")
    at: datetime = doc("When you chose.")


@strawberry.type(name="CatalogDraft", description="Your unsaved edits to a skill or a Program file, which may be none.")
class CatalogDraftType:
    subject: Subject = doc("What it is of.", SubjectType)
    hash: str = doc("Pass it as `expectedHash`.")
    saved_hash: str = doc("Pass it as `seenSavedHash`, to save over an overlap, a deletion or a namesake.")
    is_deleted: bool = doc("Whether its subject is gone. A save makes it again.")
    is_replaced: bool = doc("Whether its subject was deleted, and another has the name.")

    @computed("Each text of its form.")
    @staticmethod
    def texts(draft: Parent[CatalogDraft]) -> list[CatalogDraftText]:
        overlaps = {field: merge.overlaps for field, merge in draft.merges.items()}
        return [
            CatalogDraftText(field=field, text=text, is_changed=field in overlaps, overlaps=overlaps.get(field, []))
            for field, text in draft.texts.items()
        ]

    @computed("What an edit to an older draft needs a choice for. `saved` is the draft's side.", list[OverlapType])
    @staticmethod
    def overlaps_with(
        draft: Parent[CatalogDraft],
        field: Annotated[str, strawberry.argument(description="The `field` of the edit that got a CONFLICT.")],
        base: Annotated[str, strawberry.argument(description="Its `base`.")],
        text: Annotated[str, strawberry.argument(description="Its `text`.")],
    ) -> list[Overlap]:
        return draft.merge_with(field, Edit(base, text)).overlaps if field in draft.changes else []

    @computed("The last 20 texts that were not kept, newest first. They outlast a save.", list[SetAsideType])
    @staticmethod
    async def set_aside(draft: Parent[CatalogDraft], info: Info) -> list[SetAside]:
        return await info.context.read(store.list_set_aside, draft)


@strawberry.type(name="CatalogDraftEntry", description="A skill or a Program file that you have unsaved edits to.")
class ListedDraftType:
    subject: Subject = doc("What the draft is of.", SubjectType)
    updated_at: datetime = doc("When it was last edited.")


@strawberry.input(description="Names your draft, as it was last read.")
class CatalogDraftInput:
    subject: CatalogDraftSubjectInput = doc("What it is of.")
    expected_hash: str = doc("The draft's `hash`. Any other is a CONFLICT.")


@strawberry.input(description="What to put in the place of one overlap.")
class CatalogDraftChoiceInput:
    field: str = doc("The text that has the overlap.")
    lines: str = doc("Such as the overlap's `saved` or `mine`, or both joined.")


@strawberry.input(description="Edits to a catalog draft.")
class EditCatalogDraftInput:
    subject: CatalogDraftSubjectInput = doc("What it is of.")
    expected_hash: str = doc("The `hash` that you read. If the draft has changed since, the edits are merged by line.")
    edits: list[CatalogDraftEditInput] = doc("The other texts stay.")
    seen_hash: str | None = optional("The `hash` that the choices were made against.")
    choices: list[CatalogDraftChoiceInput] | None = optional("One for each of an edit's `overlapsWith`, in order.")


@strawberry.input(description="A text to put back into a catalog draft.")
class PutBackCatalogTextInput:
    subject: CatalogDraftSubjectInput = doc("What the draft is of.")
    set_aside_id: strawberry.ID = doc("One of the draft's `setAside`.")


def _by_field(given: list[CatalogDraftChoiceInput] | None) -> dict[str, list[Choice]]:
    choices: dict[str, list[Choice]] = {}
    for choice in given or ():
        choices.setdefault(choice.field, []).append(choice.lines.removesuffix("\n"))
    return choices


@strawberry.input(description="A catalog draft to save.")
class SaveCatalogDraftInput(CatalogDraftInput):
    seen_saved_hash: str | None = optional("The `savedHash` that the choices were made against.")
    choices: list[CatalogDraftChoiceInput] | None = optional("One for each overlap, in their order.")


@strawberry.type(description="The result of a change to a catalog draft.")
class CatalogDraftPayload(Payload):
    draft: CatalogDraft | None = optional("The draft afterwards. After a save it is empty.", CatalogDraftType | None)


@strawberry.type
class CatalogDraftQuery:
    @computed("Your draft of a skill, a skill's file or a Program file. The pages show the same.", CatalogDraftType)
    async def catalog_draft(
        self,
        info: Info,
        subject: Annotated[CatalogDraftSubjectInput, strawberry.argument(description="What it is of.")],
    ) -> CatalogDraft:
        return await info.context.read(store.get_draft, subject.subject())

    @computed("Your drafts of skills and Program files, newest first.", list[ListedDraftType])
    async def catalog_drafts(self, info: Info) -> list[ListedDraft]:
        info.context.actor.require(Permission.EDIT)
        return await info.context.read(store.list_drafts)


@strawberry.type
class CatalogDraftMutation:
    @answering
    async def edit_catalog_draft(self, info: Info, input: EditCatalogDraftInput) -> CatalogDraftPayload:
        """Put texts into your draft. They are kept even if they could not be saved."""
        edits = {edit.field: Edit(edit.base, edit.text) for edit in input.edits}
        if len(edits) < len(input.edits):
            raise refusal(Code.INVALID, "A field is there twice.", "edits")
        draft = await info.context.write(
            store.edit_draft,
            input.subject.subject(),
            input.expected_hash,
            edits,
            input.seen_hash,
            _by_field(input.choices),
        )
        return CatalogDraftPayload(draft=draft)

    @answering
    async def save_catalog_draft(self, info: Info, input: SaveCatalogDraftInput) -> CatalogDraftPayload:
        """Save your draft, merged by line with what others have saved since it began."""
        context = info.context
        saved = await store.save_draft(
            context.database,
            context.actor,
            input.subject.subject(),
            input.expected_hash,
            input.seen_saved_hash,
            _by_field(input.choices),
        )
        return CatalogDraftPayload(draft=await context.read(store.get_draft, saved))

    @answering
    async def put_back_catalog_text(self, info: Info, input: PutBackCatalogTextInput) -> CatalogDraftPayload:
        """Put lines that were not kept into your draft. Those that they replace are set aside in their turn."""
        draft = await info.context.write(store.put_back, input.subject.subject(), input.set_aside_id)
        return CatalogDraftPayload(draft=draft)

    @answering
    async def discard_catalog_draft(self, info: Info, input: CatalogDraftInput) -> CatalogDraftPayload:
        """Delete your draft."""
        draft = await info.context.write(store.discard_draft, input.subject.subject(), input.expected_hash)
        return CatalogDraftPayload(draft=draft)
