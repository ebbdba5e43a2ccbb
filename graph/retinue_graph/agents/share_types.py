import strawberry

from retinue.agents.access.sharing import GranteeKind
from retinue.auth.tables import ShareLevel
from retinue_graph.framework.common import doc
from retinue_graph.framework.derive import enum_type

enum_type(GranteeKind)
enum_type(ShareLevel)


@strawberry.type(name="Grantee", description="A user or a group that an agent can be shared with.")
class GranteeType:
    kind: GranteeKind = doc("Which of the two.")
    id: strawberry.ID = doc("The user's id, or the group's.")
    name: str = doc("Their name.")


@strawberry.type(name="Share", description="It lets someone reach a restricted agent, and never exceeds their role.")
class ShareType:
    grantee: GranteeType = doc("Whom it is for.")
    level: ShareLevel = doc("The most that it allows. Someone with several shares has what any of them allows.")


@strawberry.type(name="Sharing", description="Whom an agent is shared with. This is no part of its config.")
class SharingType:
    revision: int = doc("Pass it to `shareAgent` as `expectedRevision`.")
    shares: list[ShareType] = doc("Groups, then users, by name. They count only while the agent is restricted.")
