"""retinue audit."""

from typing import Annotated

import typer

from retinue.cli.api import PROBLEMS, Url, call
from retinue.cli.output import AsJson, plain, print_json
from retinue.core.wording import counted

app = typer.Typer(help="Check that the log is as it was written.", no_args_is_help=True)

_VERIFY = """query($head: String) { verifyLog(head: $head) {
    intact chains links unchecked breaks { chain position kind message } } }"""
_HEAD = f"mutation($previous: String) {{ anchorLog(input: {{previous: $previous}}) {{ head {PROBLEMS} }} }}"


@app.command()
def verify(
    head: Annotated[str | None, typer.Option(help="What `retinue audit head` printed earlier.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Check every event and audit entry. Exits with 1 at a break."""
    found = call(url, _VERIFY, head=head)
    if as_json:
        print_json(found)
    else:
        for fault in found["breaks"]:
            link = "" if fault["position"] is None else f", link {fault['position']}"
            print(plain(f"Break in {fault['chain']}{link}: {fault['message']}"))
        if found["intact"]:
            print(f"The log is intact: {counted(found['links'], 'link')} in {counted(found['chains'], 'chain')}.")
        if found["unchecked"]:
            print(f"{counted(found['unchecked'], 'link')} from before `retinue reset-key` can't be checked.")
        if found["intact"] and head is None:
            print("Without --head, a log that was set back as a whole looks intact too.")
    if not found["intact"]:
        raise typer.Exit(1)


@app.command("head")
def print_head(
    previous: Annotated[str | None, typer.Option(help="Refuse if the log no longer has this head.")] = None,
    url: Url = None,
    as_json: AsJson = False,
) -> None:
    """Print a head that stands for the whole log so far. Keep it away from the database."""
    head = call(url, _HEAD, previous=previous)["head"]
    if as_json:
        print_json({"head": head})
    else:
        print(head)
