"""Tokens with which an adapter acts as its agent, for as long as one run lasts."""

from sqlalchemy import delete
from sqlmodel import col

from retinue.auth.credentials import issue
from retinue.auth.tables import Credential, CredentialKind, KeyScope, User
from retinue.auth.users import first_admin
from retinue.core.db import Session


def issue_for_run(session: Session, run_id: str, agent_key: int, agent_id: str, started_by: str) -> str:
    """Create a token for the run, and return its secret.

    It stops working if its user is disabled. That is who began the run, or else the first admin.
    """
    user = session.get(User, started_by) or first_admin(session)
    assert user
    credential, token = issue(session, CredentialKind.TOKEN, user.id, f"of {run_id}")
    credential.agent_key = agent_key
    credential.agent_id = agent_id
    credential.scope = KeyScope.AGENT
    credential.run_id = run_id
    return token


def withdraw_from_run(session: Session, run_id: str) -> None:
    session.run(delete(Credential).where(col(Credential.run_id) == run_id))
