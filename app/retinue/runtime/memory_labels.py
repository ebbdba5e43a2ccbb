"""A memory label says where a piece of text may be remembered. Text with no label may be remembered nowhere."""

from pydantic import Field

from retinue.core.data.canonical import Document
from retinue.core.data.validation import Value
from retinue.resolver.snapshot import Snapshot
from retinue.spec.memory import SELF


class Label(Value):
    space: str  # As the agent names it.
    space_key: str
    epoch: int  # Of the space's rules.
    revisions: dict[int, int]  # By key, each agent whose policy allowed it, and since which revision.
    published: list[int] = Field(
        default=[], exclude_if=lambda keys: not keys
    )  # Of those, whose policy was a version's.
    person_id: str | None = Field(default=None, exclude_if=lambda person_id: not person_id)  # Whose part of `self`.


def label_for(snapshot: Snapshot, person_id: str | None) -> Document | None:
    """Return the label that says where the run's own memory policy lets its text go."""
    space = snapshot.memory.write
    agent_key = snapshot.authorities[-1].agent_key
    if space is None or snapshot.draft:
        return None
    revisions = {agent_key: snapshot.head_revision} if agent_key and snapshot.head_revision else {}
    published = list(revisions) if snapshot.version else []
    label = Label(
        space=space.ref,
        space_key=space.key,
        epoch=space.epoch,
        revisions=revisions,
        published=published,
        person_id=person_id if space.ref == SELF else None,
    )
    return label.model_dump(mode="json")


def strictest(first: Document | None, *others: Document | None) -> Document | None:
    """Return the label of a text that is made from texts with all of these labels."""
    if first is None:
        return None
    label = Label.model_validate(first)
    revisions = dict(label.revisions)
    of_heads = label.revisions.keys() - label.published
    for other in (other and Label.model_validate(other) for other in others):
        if not other or (other.space_key, other.epoch) != (label.space_key, label.epoch):
            return None
        if other.person_id not in (None, label.person_id):
            return None
        revisions |= {key: min(number, revisions.get(key, number)) for key, number in other.revisions.items()}
        of_heads |= other.revisions.keys() - other.published
    published = sorted(revisions.keys() - of_heads)
    return label.model_copy(update={"revisions": revisions, "published": published}).model_dump(mode="json")
