from typing import Annotated

import typer

from retinue.cli.api import PROBLEMS, Url, call
from retinue.cli.output import AsJson, print_json

_INSTALL = f"""mutation($model: String) {{
    installSpecialists(input: {{model: $model}}) {{ created {{ id }} kept {{ id }} {PROBLEMS} }} }}"""


def install_specialists(
    model: Annotated[str | None, typer.Option(help="Their model, as provider:id. By default the default one.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Create the missing ones of the agents Decision, Lightweight helper and Coordinator."""
    payload = call(url, _INSTALL, model=model)
    outcome = {fate: [agent["id"] for agent in payload[fate]] for fate in ("created", "kept")}
    if as_json:
        print_json(outcome)
        return
    for fate, ids in outcome.items():
        for agent_id in ids:
            print(f"{agent_id}: {fate}")
