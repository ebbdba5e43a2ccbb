"""The built-in Programs that delegate to other agents."""

from retinue.catalog.programs.context import Agents, CallContext
from retinue.core.problems import Code, refusal


async def list_agents(context: CallContext, search: str = "") -> str:
    """List the agents that a task can be delegated to.

    Args:
        search: Words to look for. Leave it out to list them all.
    """
    return await _agents(context).list(search)


async def delegate(context: CallContext, agent: str, task: str) -> str:
    """Give a task to another agent, and wait for its answer.

    Args:
        agent: The agent's id.
        task: Everything that it needs to know, since it doesn't see this conversation.
    """
    return await _agents(context).delegate(agent, task)


async def send_message(context: CallContext, run_id: str, message: str) -> str:
    """Send a further message to an agent that was given a task, and wait for its answer.

    Args:
        run_id: The id of the delegated run.
        message: What to tell it.
    """
    return await _agents(context).send_message(run_id, message)


async def read_run_output(context: CallContext, run_id: str) -> str:
    """Read the output of a delegated run.

    Args:
        run_id: The id of the delegated run.
    """
    return await _agents(context).read_output(run_id)


def _agents(context: CallContext) -> Agents:
    if context.agents is None:
        raise refusal(Code.UNAVAILABLE, "This Program works only within an agent's run.")
    return context.agents
