"""People with tokens of their own, and shares for them."""

from retinue.auth.tables import User
from retinue.auth.tokens import create_token
from retinue.auth.users import as_actor
from tests.support.client import Client
from tests.support.installation import unique


def people(installation, *roles):
    """A new user for each role. A token is much cheaper than a password."""
    api, clients = installation.servers[0].api, []
    users = [api.ok("createUser", "user { id }", name=unique(role), role=role.upper())["user"] for role in roles]
    with installation.database() as database, database.writing() as session:
        for user in users:
            actor = as_actor(session.get_one(User, user["id"]))
            clients.append(client := Client(api.url, create_token(session, actor, "tests", None)[1]))
            client.id, client.name, client.actor = actor.user_id, actor.name, actor
    return clients


def try_share(api, agent, *shares, restricted=True, revision=None):
    """Each share is a person or a group's id, and a level."""
    revision = revision or api.agent(agent["id"], "sharing { revision }")["sharing"]["revision"]
    shares = [{"granteeId": getattr(who, "id", who), "level": level.upper()} for who, level in shares]
    return api.send("shareAgent", id=agent["id"], expectedRevision=revision, restricted=restricted, shares=shares)


def share(api, agent, *shares, restricted=True):
    assert try_share(api, agent, *shares, restricted=restricted)["problems"] == []
