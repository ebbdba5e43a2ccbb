"""Real Programs of each risk, which note every call that reaches them."""

import json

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
        api.ok("saveProgramFile", name="shop.py", source=_SOURCE.format(folder=str(folder)))

    def take_calls(self):
        """The calls since this was last asked."""
        file = self.folder / "shop.jsonl"
        lines = file.read_text().splitlines() if file.exists() else []
        file.unlink(missing_ok=True)
        return [tuple(json.loads(line)) for line in lines]
