"""Fuzz the YAML reader and the import readers, guided by coverage. Inputs that fail go to tests/faults/findings."""

import argparse
import hashlib
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path
from random import Random

import atheris

TARGETS = ("yaml", "import", "plan")
_WATCHED = ("retinue.documents.yaml_reader", "retinue.imports", "retinue.catalog.skills")


def fuzz(target, seconds, seed, folder):
    from retinue import wiring
    from retinue.core.settings import Settings
    from tests.faults.mutations import reshaped
    from tests.faults.readers import CHECKS, FINDINGS, seeds

    _instrument()
    seen = set()

    def one(data):
        try:
            CHECKS[target](data, session)
        except Exception as error:
            last = traceback.extract_tb(error.__traceback__)[-1]
            if (place := (type(error), last.filename, last.lineno)) not in seen:
                seen.add(place)
                file = FINDINGS / f"{target}-{hashlib.sha256(data).hexdigest()[:8]}"
                file.write_bytes(data)
                print(f"Found {file}\n{traceback.format_exc(-3)}", flush=True)

    def mutate(data, most, seed):
        random = Random(seed)
        return ((random.random() < 0.4 and reshaped(data, random)) or atheris.Mutate(data, most))[:most]

    (corpus := folder / target).mkdir()
    for number, data in enumerate(seeds()):
        (corpus / str(number)).write_bytes(data)
    options = [f"-max_total_time={seconds}", f"-seed={seed}", "-max_len=16384", "-timeout=20", "-verbosity=0"]
    options += ["-print_final_stats=1", "-print_funcs=0", f"-artifact_prefix={FINDINGS}/{target}-"]
    settings = Settings(data=folder / "data", database_url=None)
    with wiring.open_database(settings) as database, database.reading() as session:
        atheris.Setup(["fuzz", *options, str(corpus)], one, custom_mutator=mutate)
        atheris.Fuzz()  # It ends the process.


def _instrument():
    for name, module in list(sys.modules.items()):
        if name.startswith(_WATCHED):
            own = [value for value in vars(module).values() if getattr(value, "__module__", None) == name]
            methods = [method for value in own if isinstance(value, type) for method in vars(value).values()]
            for function in (*own, *methods):
                if getattr(function, "__code__", None) and function.__code__.co_filename == module.__file__:
                    atheris.instrument_func(function)


def main():
    parser = argparse.ArgumentParser(prog="scripts/fuzz", description=__doc__)
    parser.add_argument("--target", choices=TARGETS, help="By default each in turn.")
    parser.add_argument("--seconds", type=int, default=60, help="For each target.")
    parser.add_argument("--seed", type=int, default=Random().randrange(1, 2**31))
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.inside:
        return fuzz(given.target, given.seconds, given.seed, given.inside)
    findings = Path(__file__).with_name("findings")
    findings.mkdir(exist_ok=True)
    before, failed = set(findings.iterdir()), False
    with tempfile.TemporaryDirectory(prefix="retinue-fuzz-") as folder:
        for target in [given.target] if given.target else TARGETS:
            print(f"Fuzzing {target} for {given.seconds} seconds with seed {given.seed}", flush=True)
            options = [f"--target={target}", f"--seconds={given.seconds}", f"--seed={given.seed}", f"--inside={folder}"]
            failed |= subprocess.call([sys.executable, "-m", "tests.faults.fuzz", *options]) != 0
    found = set(findings.iterdir()) - before
    print(f"New findings: {len(found)}")
    return int(failed or bool(found))


if __name__ == "__main__":
    sys.exit(main())
