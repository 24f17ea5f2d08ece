"""How long the `labyard` command takes, beside a Python that does nothing."""

import subprocess
import sys
from functools import partial
from pathlib import Path

from benchmarks.beside.bench import URL, bench
from benchmarks.turns import compare, seconds


def respond(rounds: int = 20) -> None:
    with bench() as lab:
        [person] = lab.people
        person.start("listed")
        run = partial(_run, {"LABYARD_URL": URL, "LABYARD_TOKEN": person.token})
        for word in ("--help", "list"):
            sides = {
                "Labyard": partial(run, str(Path(sys.executable).with_name("labyard")), word),
                "Python alone": partial(run, sys.executable, "-c", ""),
            }
            compare(f"labyard {word}", "ms", rounds, sides)


def _run(variables: dict[str, str], *command: str) -> float:
    run = partial(subprocess.run, command, env=variables, check=True, stdout=subprocess.DEVNULL)
    return 1000 * seconds(run)
