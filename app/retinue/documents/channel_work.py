"""Carrying out a document's channel operations. Calls to a channel's provider are made after the commit."""

from collections.abc import Iterator
from dataclasses import replace

from retinue.core.data.canonical import Json
from retinue.core.data.paths import Path, format_path, within_path
from retinue.core.problems import Code, Problem, Refused
from retinue.documents.channel_commands import OPERATIONS, ChannelOperations
from retinue.documents.kinds import AGENT
from retinue.documents.kinds.agent_channels import CHANNELS, losses, rows_by_id
from retinue.documents.kinds.base import Write
from retinue.documents.outcome import Action, Operation, Receipt
from retinue.documents.work import Work
from retinue.serving.channels.endpoints import create_endpoint, get_endpoint
from retinue.serving.channels.lifecycle import set_up
from retinue.serving.channels.links import revoke_link


def refuse_conflicts(change: Write, operations: ChannelOperations) -> None:
    old = rows_by_id(change.saved.fields if change.saved else {})
    new = rows_by_id(change.fields)
    unlisted = old.keys() - new.keys()

    def conflicts() -> Iterator[tuple[Path, str, str]]:
        for index, creation in enumerate(operations.create):
            if creation.id and creation.id in operations.removed:
                yield ("create", index), creation.id, "created"
        for index, command in enumerate(operations.setup):
            if command.id in unlisted:
                yield ("setup", index), command.id, "set up"
            elif command.id in operations.removed and new.get(command.id) != old.get(command.id):
                yield ("setup", index), command.id, "edited"
        for index, revocation in enumerate(operations.revoke_identity_links):
            if revocation.channel_id in unlisted | operations.removed:
                yield ("revoke_identity_links", index), revocation.channel_id, "have links revoked"

    message = 'The channel "{}" can\'t be removed and also {} in the same save.'
    problems = [
        Problem(Code.INVALID, message.format(*rest), format_path((OPERATIONS, *at))) for at, *rest in conflicts()
    ]
    if problems:
        raise Refused(*problems)


def refuse_blind_removals(work: Work, change: Write) -> None:
    """Refuse to remove a channel that is set up only because the document doesn't list it.

    This is for a document whose only condition is the agent's revision, which a new channel does not advance.
    """
    for name in sorted(
        rows_by_id(change.saved.fields if change.saved else {}).keys() - rows_by_id(change.fields).keys()
    ):
        if get_endpoint(work.session, work.actor, change.id, name).sealed:
            message = (
                f'The list lacks the channel "{name}", which is set up and may be newer than this document. '
                f"Add its row. To remove it, also give it the action remove in {OPERATIONS}.setup."
            )
            raise Refused(Problem(Code.CONFLICT, message, CHANNELS))


def operate(work: Work, change: Write, operations: ChannelOperations) -> None:
    """Carry out the channel operations. Call this after the agent's own change, which includes `channels`."""
    session = work.session
    actor = work.actor
    agent_id = change.id

    def note(path: Path, summary: str, *details: Json) -> None:
        work.note(Operation(AGENT.name, agent_id, Action.COMMAND, format_path(path), summary), *details)

    for loss in losses(change.saved.fields if change.saved else {}, change.fields):
        note((CHANNELS,), loss)
    for index, creation in enumerate(operations.create):
        with within_path(*(path := (OPERATIONS, "create", index))):
            endpoint = create_endpoint(session, actor, agent_id, creation.model_dump(mode="json"))
        note(path, f'Create the {endpoint.provider} channel "{endpoint.id}"')
    for index, command in enumerate(operations.setup):
        fields = command.input.model_dump(mode="json")
        with within_path(*(path := (OPERATIONS, "setup", index))):
            endpoint = get_endpoint(session, actor, agent_id, command.id)
            with within_path("input"):
                done = set_up(session, actor, agent_id, endpoint.id, endpoint.revision, fields)
        note(path, f'{command.input.action.capitalize()} the channel "{endpoint.id}"', fields)
        if done.new_secret:
            work.outcome.receipts.append(
                Receipt(f'Signing secret of the channel "{endpoint.id}"', token=done.new_secret)
            )
    for index, revocation in enumerate(operations.revoke_identity_links):
        path = (OPERATIONS, "revoke_identity_links", index)
        try:
            revoke_link(session, actor, agent_id, revocation.channel_id, revocation.person_id)
        except Refused as refused:
            raise Refused(*(replace(problem, path=format_path(path)) for problem in refused.problems)) from None
        note(path, f'Revoke the link of "{revocation.person_id}" in the channel "{revocation.channel_id}"')
