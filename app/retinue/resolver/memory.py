"""Which spaces a config's memory means, and whether its agent may use them."""

from collections.abc import Mapping

from retinue.core.data.validation import Value
from retinue.core.db import Session
from retinue.core.problems import Code
from retinue.memory.spaces import find_space
from retinue.resolver.access import Access
from retinue.resolver.readiness import Readiness
from retinue.spec.memory import SELF, MemoryMode, MemoryPolicy
from retinue.spec.patch import Patch


class PinnedSpace(Value):
    ref: str
    key: str  # A space that is deleted and made again has another.
    epoch: int


class MemoryGrant(Value):
    reads: tuple[PinnedSpace, ...] = ()
    write: PinnedSpace | None = None

    def for_outsider(self, is_identified: bool) -> "MemoryGrant":
        """Return the grant of a run for someone who is no user. At most, it writes their own part of `self`."""
        may_write = is_identified and self.write and self.write.ref == SELF
        return self if may_write else MemoryGrant(reads=self.reads)


def memory_grant(
    session: Session, policy: MemoryPolicy, agent_key: int | None, readiness: Readiness, published: Mapping[str, str]
) -> MemoryGrant:
    """Return the spaces that a run may read and write, and add a blocker for each that it can't.

    `published` has the key of each space that a version was published with, by ref.
    """
    if policy.mode is MemoryMode.OFF:
        return MemoryGrant()
    who = "An inline config" if agent_key is None else "This agent"

    def pinned(ref: str, path: str, writing: bool) -> PinnedSpace | None:
        space = find_space(session, ref, agent_key)
        if space is None and ref == SELF:
            readiness.block(Code.INVALID, "An inline config has no self. Name a project or shared space.", path)
        elif space is None:
            readiness.block(Code.MISSING_REFERENCE, f'There is no memory space "{ref}".', path)
        elif space.key != published.get(ref, space.key):
            message = f'The memory space "{ref}" is not the one that it was published with. Publish to take that in.'
            readiness.block(Code.MISSING_REFERENCE, message, path)
        elif not (space.writable_by(agent_key) if writing else space.readable_by(agent_key)):
            readiness.block(Code.FORBIDDEN, f'{who} may not {"write to" if writing else "read"} "{ref}".', path)
        else:
            return PinnedSpace(ref=ref, key=space.key, epoch=space.epoch)
        return None

    reads = [space for ref in dict.fromkeys(policy.read_spaces) if (space := pinned(ref, "memory.read_spaces", False))]
    # A write space that can't be read has been reported above.
    writes = policy.mode is MemoryMode.READ_WRITE and any(space.ref == policy.write_space for space in reads)
    return MemoryGrant(
        reads=tuple(reads), write=pinned(policy.write_space, "memory.write_space", True) if writes else None
    )


def revoked_memory(published: MemoryPolicy, head: MemoryPolicy) -> Patch:
    """Return a patch that turns a version's memory off if the head has done so.

    That holds for every version at once, while any other change to memory waits for a publish.
    """
    is_revoked = head.mode is MemoryMode.OFF and published.mode is not MemoryMode.OFF
    return Patch({("memory", "mode"): MemoryMode.OFF.value} if is_revoked else {})


def memory_tool_names(access: Access) -> list[str]:
    """Return the memory tools that come with the agent's memory mode. They are not in the catalog."""
    mode = access.config.memory.mode
    if mode is MemoryMode.OFF or not access.calls_tools:
        return []
    return ["memory_search", *(["memory_remember", "memory_forget"] if mode is MemoryMode.READ_WRITE else [])]


def check_memory(session: Session, access: Access, agent_key: int | None, readiness: Readiness) -> None:
    memory_grant(session, access.config.memory, agent_key, readiness, access.catalog.published_spaces)
    if not readiness.wants_warnings:
        return
    # File Programs refuse the data folder, and no sandbox sees it.
    shell = access.catalog.tools.get("shell")
    if shell and shell.enabled and access.scope.sandbox is None and access.tool(shell) is None:
        message = "Its shell can reach the data folder, and so any agent's memory. Choose a sandbox to stop that."
        readiness.warn(Code.FORBIDDEN, message, "memory.mode")
