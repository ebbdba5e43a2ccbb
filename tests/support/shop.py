"""Real Programs of each risk, which note every call that reaches them."""

from tests.support.notes import Notes

_SOURCE = '''
import json, pathlib, time
from retinue import program

FOLDER = pathlib.Path({folder!r})


def note(tool, **arguments):
    with (FOLDER / "shop.jsonl").open("a") as file:
        file.write(json.dumps([tool, arguments]) + "\\n")
    return f"{{tool}} done"


@program(risk="read")
def look_up(customer: str, echo: str = "") -> str:
    """Look up a customer's orders."""
    note("look_up", customer=customer)
    return (FOLDER / echo).read_text() if echo else "Two orders"


@program(risk="write")
def refund(customer: str, amount: int = 5) -> str:
    """Refund money to a customer."""
    done = note("refund", customer=customer, amount=amount)
    for _ in range(3000):
        if not (FOLDER / "stall").exists():
            break
        time.sleep(0.02)
    return done


@program(risk="destructive")
def close_account(customer: str) -> str:
    """Close a customer's account."""
    return note("close_account", customer=customer)
'''


class Shop:
    def __init__(self, api, folder):
        self.folder = folder
        self.notes = Notes(folder / "shop.jsonl")
        self.notes.take()  # Another module may have had a shop in this folder.
        api.ok("saveProgramFile", name="shop.py", source=_SOURCE.format(folder=str(folder)))

    def take_calls(self):
        """The calls since this was last asked."""
        return [tuple(call) for call in self.notes.take()]
