"""retinue publish."""

import asyncio
from pathlib import Path
from typing import Annotated, Any

import typer

from retinue.cli import documents
from retinue.cli.agents import Expected, head_of
from retinue.cli.api import PROBLEMS, Url, connect
from retinue.cli.output import AsJson, print_json
from retinue.cli.suites import applied_agents, is_path
from retinue.core.problems import Code, refusal

_PUBLISH = f"""mutation($agents: [AgentAtRevisionInput!]!) {{ publishAgents(input: {{agents: $agents}}) {{
    published {{ agent {{ id }} version {{ number revision configHash }} created }} {PROBLEMS} }} }}"""


def publish(
    subject: Annotated[
        str, typer.Argument(metavar="AGENT|FOLDER", help="An agent's id, or documents that have been applied.")
    ],
    expect: Expected = None,
    overlays: documents.Overlays = None,
    file_set: documents.FileSet = "default",
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Make the newest revision the live version. A folder's agents are published together, or not at all."""
    from_files = is_path(subject)
    if from_files and expect is not None:
        raise refusal(Code.INVALID, "Each agent has its own revisions, so give one agent.", "--expect")
    if overlays and not from_files:
        raise refusal(Code.INVALID, "This applies only to a folder.", "--overlay")

    async def perform() -> Any:
        async with connect(url) as api:
            ids = await applied_agents(api, Path(subject), overlays, file_set) if from_files else [subject]
            if not ids:
                raise refusal(Code.NOT_FOUND, f"No document in {subject} is an agent's.")
            agents = [{"id": i, "expectedRevision": await head_of(api, i) if expect is None else expect} for i in ids]
            return (await api.execute(_PUBLISH, agents=agents))["published"]

    published = asyncio.run(perform())
    if as_json:
        print_json(published)
        return
    for entry in published:
        name = entry["agent"]["id"]
        version = entry["version"]
        if entry["created"]:
            print(f"Published revision {version['revision']} of {name} as version {version['number']}.")
        else:
            print(f"{name} is live already, as version {version['number']}.")
