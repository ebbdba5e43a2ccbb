"""How long the Python API takes to import. The target for `import retinue` is 300 ms."""

import statistics
import subprocess
import sys

NOUN = "start"
STATEMENTS = ("import retinue", "from retinue import program", "from retinue import agent")
SAMPLES = 7


def milliseconds(statement):
    timed = f"import time; start = time.perf_counter(); {statement}; print(time.perf_counter() - start)"
    return float(subprocess.check_output([sys.executable, "-c", timed])) * 1000


def report():
    print("\n| In a new process | Median, ms |\n| --- | --- |")
    for statement in STATEMENTS:
        print(f"| `{statement}` | {statistics.median(milliseconds(statement) for _ in range(SAMPLES)):.1f} |")
