"""Saving a change to an agent together with its document's commands, each after those that it depends on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from retinue.agents import saving
from retinue.agents.access import keys
from retinue.agents.heads import every_agent, get_agent
from retinue.agents.narrowing import EXTENDED
from retinue.agents.proposals.decisions import Decided, ProposalDecision, settle
from retinue.catalog.secrets import store as secrets
from retinue.core.data.canonical import Json, same
from retinue.core.data.paths import Path, format_path, within_path
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.documents.channel_work import operate, refuse_conflicts
from retinue.documents.commands import Commands, KeyCommands, PresetCommand, SecretCommands
from retinue.documents.kinds import AGENT, PRESET
from retinue.documents.kinds.base import Write
from retinue.documents.outcome import Action, Operation, Receipt
from retinue.documents.work import Work, changed_paths
from retinue.resolver.assessment import assess_agents
from retinue.resolver.capabilities import Capabilities
from retinue.serving.revoking import revoke_api_key
from retinue.spec.patch import Leaves


def decide_proposals(work: Work, change: Write, decisions: Sequence[Decided]) -> Write:
    """Decide the proposals, and return the change with the approved bindings, so that one revision has it all."""
    saved = change.saved.fields.get("environment", {}) if change.saved else {}
    for index, decided in enumerate(decisions):
        with within_path("secrets", "proposals", index):
            proposal = settle(work.session, work.actor, decided, change.id)
            for field, name in proposal.targets if decided.decision is ProposalDecision.APPROVE else ():
                entries = change.fields.get("environment", {}).get(field, {})
                if not same(saved.get(field, {}).get(name), entries.get(name)):
                    message = f"environment.{field}.{name} is edited in the same save. Do one or the other."
                    raise refusal(Code.INVALID, message, "id")
                bound = entries | {name: {"secret": proposal.secret}}
                change = replace(change, fields=AGENT.merge(change.fields, {("environment", field): bound}))
        summary = f'{decided.decision.capitalize()} the proposal of the secret "{proposal.secret}"'
        operation = Operation(AGENT.name, change.id, Action.COMMAND, f"secrets.proposals[{index}]", summary)
        work.note(operation, decided.id, decided.reason, decided.value)
    return change


_DECIDE_ACCESS = ("tools", "skills", "mcp", "verifiers", "environment", "permissions")
_NAMED_GAINS = 20


def write_agent(work: Work, change: Write, commands: Commands) -> None:
    if commands.revisions.restore is not None:
        _restore(work, change, commands, commands.revisions.restore)
        return
    refuse_conflicts(change, commands.channel_operations)
    may_gain = change.saved and (change.changes(_DECIDE_ACCESS) or any(commands.tools.presets))
    had = _capabilities(work, change.id) if may_gain else None
    for index, preset in enumerate(commands.tools.presets):
        if preset:
            with within_path("tools", "presets", index):
                _define_preset(work, change.id, preset)
    _change_secrets(work, change.id, commands.secrets)
    work.write(AGENT, decide_proposals(work, _with_bindings(change, commands.secrets), commands.secrets.proposals))
    if had:
        _report_access(work, change, had)
    _change_keys(work, change.id, commands.api_keys)
    operate(work, change, commands.channel_operations)


def _capabilities(work: Work, agent_id: str) -> Capabilities:
    (assessment,) = assess_agents(work.session, [get_agent(work.session, work.actor, agent_id)])
    return assessment.capabilities


def added_limits(work: Work, change: Write) -> Iterator[tuple[Path, list[str], list[str]]]:
    """Yield each list that the save has added limits or denies to: its path, what was asked for, and what was added."""
    config = get_agent(work.session, work.actor, change.id).stored.config
    for section, name in EXTENDED:
        asked = change.fields.get(section, {}).get(name, [])
        if added := [entry for entry in getattr(getattr(config, section), name) if entry not in asked]:
            yield (section, name), asked, added


def _report_access(work: Work, change: Write, had: Capabilities) -> None:
    """Add to the outcome what the agent gains, and the limits that the save adds to keep it from gaining.

    The changed fields alone show neither.
    """
    for path, asked, added in added_limits(work, change):
        name = format_path(path)
        summary = f"Add {', '.join(added)} to {name}, so that taking something away gives nothing"
        work.note(Operation(AGENT.name, change.id, Action.SET, name, summary, asked or None, [*asked, *added]))
    if gained := _capabilities(work, change.id).gained_over(had):
        more = f" and {len(gained) - _NAMED_GAINS:,} more" if gained[_NAMED_GAINS:] else ""
        message = f'The agent "{change.id}" gains {", ".join(gained[:_NAMED_GAINS])}{more}.'
        work.outcome.warnings.append(Problem(Code.CONFLICT, message))


def _note(work: Work, agent_id: str, path: str, summary: str, *details: Json) -> None:
    work.note(Operation(AGENT.name, agent_id, Action.COMMAND, path, summary), *details)


@contextmanager
def _command(path: str) -> Iterator[None]:
    """Report the block's problems at this path.

    A service names its own arguments in a problem, and the document has other names for them.
    """
    try:
        yield
    except Refused as refused:
        raise Refused(*(replace(problem, path=path) for problem in refused.problems)) from None


def _restore(work: Work, change: Write, commands: Commands, number: int) -> None:
    with _command("revisions.restore"):
        if change.saved is None:
            raise refusal(Code.NOT_FOUND, "A new agent has no revisions.")
        if commands != Commands(revisions=commands.revisions) or changed_paths(
            AGENT, change.saved.fields, change.fields
        ):
            raise refusal(Code.INVALID, "A restore must be the only change of its save.")
        agent = saving.restore_revision(work.session, work.actor, change.id, change.saved.revision, number)
    if agent.revision != change.saved.revision:
        _note(work, change.id, "revisions.restore", f"Restore revision {number}")


def _define_preset(work: Work, agent_id: str, command: PresetCommand) -> None:
    saved = PRESET.read(work.session, work.actor, command.id)
    with within_path("definition"):
        change = work.checked(PRESET, command.id, saved, PRESET.leaves(command.definition))
    if saved and changed_paths(PRESET, saved.fields, change.fields) and not command.update_shared_definition:
        others = [
            agent.id
            for agent in every_agent(work.session, work.actor)
            if agent.id != agent_id and command.id in agent.stored.fields.get("tools", {}).get("presets", ())
        ]
        if others:
            named = ", ".join(others[:5]) + (", …" if others[5:] else "")
            message = f"Other agents use this preset ({named}). To change it for them too, set this to true."
            raise refusal(Code.IN_USE, message, "update_shared_definition")
    work.write(PRESET, change)


def _change_secrets(work: Work, agent_id: str, commands: SecretCommands) -> None:
    session = work.session
    actor = work.actor
    for index, creation in enumerate(commands.create):
        new = creation.secret
        with _command(path := f"secrets.create[{index}]"):
            secrets.create_secret(session, actor, new.name, new.value, new.description)
        _note(work, agent_id, path, f'Create the secret "{new.name}"', new.value)
    for index, rotation in enumerate(commands.rotate):
        with _command(path := f"secrets.rotate[{index}]"):
            secret = secrets.get_secret(session, actor, rotation.id)
            secrets.rotate_secret(session, actor, secret.name, secret.revision, rotation.input.value)
        _note(work, agent_id, path, f'Rotate the secret "{secret.name}", for all that use it', rotation.input.value)
    for index, update in enumerate(commands.update):
        with _command(path := f"secrets.update[{index}]"):
            secret = secrets.get_secret(session, actor, update.id)
            if (enabled := update.input.enabled) not in (None, secret.enabled):
                secrets.describe_secret(session, actor, secret.name, secret.revision, None, enabled)
                _note(work, agent_id, path, f'Switch the secret "{secret.name}" {"on" if enabled else "off"}, for all')
            if update.input.description not in (None, secret.description):
                secrets.describe_secret(session, actor, secret.name, secret.revision, update.input.description)
                _note(work, agent_id, path, f'Describe the secret "{secret.name}"', secret.description)


def _with_bindings(change: Write, commands: SecretCommands) -> Write:
    before, after = (
        fields.get("environment", {}) for fields in (change.saved.fields if change.saved else {}, change.fields)
    )
    edits: Leaves = {}
    for index, creation in enumerate(commands.create):
        for target, field, names in (("env", "env", creation.bind.env), ("api", "secrets", creation.bind.api)):
            for name in names:
                if not same(before.get(field, {}).get(name), after.get(field, {}).get(name)):
                    message = f"environment.{field}.{name} is edited in the same save. Do one or the other."
                    raise refusal(Code.INVALID, message, format_path(("secrets", "create", index, "bind", target)))
                bound = edits.setdefault(("environment", field), dict(after.get(field, {})))
                bound[name] = {"secret": creation.secret.name}
    return replace(change, fields=AGENT.merge(change.fields, edits)) if edits else change


def _change_keys(work: Work, agent_id: str, commands: KeyCommands) -> None:
    for index, name in enumerate(commands.revoke):
        with _command(path := f"api_keys.revoke[{index}]"):
            key = revoke_api_key(work.session, work.actor, agent_id, name)
        _note(work, agent_id, path, f'Revoke the API key "{key.name}"')
    for index, new in enumerate(commands.create):
        with _command(path := f"api_keys.create[{index}]"):
            _, token = keys.create_key(work.session, work.actor, agent_id, new.name, new.scope, new.expires_in)
        _note(work, agent_id, path, f'Create the API key "{new.name}" with the scope {new.scope}')
        work.outcome.receipts.append(Receipt(f'API key "{new.name}"', token=token))
