"""Kill a busy server at random points, and check that nothing is lost, stored in part or done twice."""

import argparse
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random

from tests.faults.background import Background
from tests.faults.load import Load, Refunder
from tests.support import postgres
from tests.support.installation import Installation


def soak(installation, kills, seed, report=lambda _: None):
    """The seed chooses what each kill follows, and how closely. Where that lands also depends on the scheduler."""
    installation.env["RETINUE_OUTBOUND_ALLOW"] = "127.0.0.1"
    random = Random(seed)
    server = installation.serve()
    with Refunder() as model_server, ExitStack() as services:
        background = Background(installation, server.api, services)
        load = Load(installation, server.api, model_server, background)
        for number in range(1, kills + 1):
            with load.going(server) as advance:
                after, delay = random.choice(sorted(load.progress())), random.uniform(0, 0.4) ** 2
                advance(*([after] if number > 1 else []))
                time.sleep(delay)
                server.kill()
            assert "Traceback" not in server.output, server.output
            report(f"Kill {number}: {delay * 1000:.0f} ms after the next {after}")
            server = installation.serve()
            if number % 4 == 0:
                background.catch_up()
        assert all(load.progress().values())
        background.check(server.api, kills)
        load.check(server.api)
    return load, background


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=Random().randrange(2**31))
    parser.add_argument("--postgres", action="store_true", help="Run on a throwaway PostgreSQL cluster.")
    given = parser.parse_args()
    if given.postgres and not postgres.programs():
        sys.exit("PostgreSQL's server is not installed. `scripts/test --postgres` installs it.")
    print(f"Seed {given.seed}", flush=True)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="retinue-soak-")))
        url = f"{stack.enter_context(postgres.cluster())}/postgres" if given.postgres else None
        installation = stack.enter_context(closing(Installation(folder, url)))
        load, background = soak(installation, given.kills, given.seed, lambda line: print(line, flush=True))
    print(
        f"After {given.kills} kills, all {len(load.saves):,} saves, {len(load.applies):,} applies and "
        f"{len(load.runs):,} runs that were acknowledged are whole. No tool was called twice, and "
        f"{load.unknown_outcomes} runs asked about an unknown outcome. The log verifies.\n"
        f"All {len(background.handoffs):,} notices, {len(background.messages):,} replies, "
        f"{len(background.lessons):,} extractions, {len(background.ticks):,} heartbeats and "
        f"{len(background.suite_runs):,} suite runs are done. {background.sent_again} deliveries that a kill "
        "had left unconfirmed were sent again."
    )


if __name__ == "__main__":
    main()
