"""Starting a run for a visitor about whom its caller knows something: a host's token, or an IP address."""

from dataclasses import dataclass, field
from functools import partial

from sqlmodel import select

from retinue.core.actor import Actor
from retinue.core.addresses import network_of
from retinue.core.db import Database, Session
from retinue.core.idempotency import once
from retinue.core.problems import Code, Problem, Refused, refusal
from retinue.flows.identity import Identity, check_token, spend_token
from retinue.flows.store import write_state
from retinue.resolver.snapshot import Snapshot
from retinue.runtime import journal
from retinue.runtime.accept import Launcher, RunRequest, start_run
from retinue.runtime.tables import Run, Step
from retinue.spec.config import AgentConfig
from retinue.spec.flows.names import HOST
from retinue.spec.flows.verifiers import JwtVerifier

_ADDRESS = "visitor address"
_TOKEN = "identity_token"


@dataclass(frozen=True)
class Visitor:
    token: str | None = field(default=None, repr=False)
    ip: str | None = None


@dataclass(frozen=True)
class _Checked:
    verifier: JwtVerifier
    identity: Identity


async def start_for(database: Database, actor: Actor, request: RunRequest, visitor: Visitor, launcher: Launcher) -> Run:
    """A token is spent in the transaction that accepts the run, so a refusal of either leaves nothing behind."""
    checked, network = None, None if visitor.ip is None else network_of(visitor.ip)
    if visitor.token is not None:
        # Which config runs depends on the conversation, the draft and the live version. Only accepting knows.
        config = await database.rehearse(lambda session: _config_of(start_run(session, actor, request, launcher)))
        checked = await _check(database, config, visitor.token)

    def start(session: Session) -> Run:
        run = start_run(session, actor, request, launcher)

        if network and "verifiers" in run.snapshot["config"] and not (run.finished_at or address_of(session, run.id)):
            journal.store_step(session, journal.Claim(run.id), _ADDRESS, database.keyring.digest(network))
        if checked:
            write = partial(_write, session, actor, run, checked)
            once(session, actor, "run.identify", request.idempotency_key, visitor.token, write)
        return run

    return await database.write(start)


def address_of(session: Session, run_id: str) -> str | None:
    """A digest of the visitor's IP address, for as long as the run lasts."""
    return session.exec(select(Step.data).where(Step.run_id == run_id, Step.key == _ADDRESS)).first()


def _config_of(run: Run) -> AgentConfig:
    return Snapshot.model_validate(run.snapshot).agent_config


async def _check(database: Database, config: AgentConfig, token: str) -> _Checked:
    """By the first verifier that accepts it."""
    problems = []
    for name, verifier in config.verifiers.items():
        if isinstance(verifier, JwtVerifier):
            try:
                return _Checked(verifier, await check_token(database, verifier, token))
            except Refused as refused:
                problems += [Problem(p.code, f"{p.message} (Verifier {name}.)", _TOKEN) for p in refused.problems]
    raise Refused(*problems or [Problem(Code.INVALID, "The agent has no host_jwt verifier to check it.", _TOKEN)])


def _write(session: Session, actor: Actor, run: Run, checked: _Checked) -> str:
    config = _config_of(run)
    if checked.verifier not in config.verifiers.values():
        raise refusal(Code.CONFLICT, "The agent has changed while the token was checked. Try again.", _TOKEN)
    try:
        spend_token(session, checked.identity)
    except Refused as refused:
        raise refusal(refused.problems[0].code, refused.problems[0].message, _TOKEN) from None
    write_state(session, actor, run.conversation_id, config, checked.identity.values, HOST)
    return run.id
