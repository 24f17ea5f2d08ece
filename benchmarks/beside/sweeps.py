"""A sweep of short runs, until the last has ended."""

from functools import partial

from backend.provisioners.docker.default_image import NAME
from benchmarks.beside.bench import Person, bench
from benchmarks.beside.plain import PlainMachine
from benchmarks.turns import Side, compare, seconds
from tests.support.lab.waiting import until

_RUNS, _AT_ONCE = 48, 8


def short_runs(rounds: int = 3) -> None:
    with bench() as lab:
        plain = PlainMachine(lab)
        xargs = f"seq {_RUNS} | xargs -P{_AT_ONCE} -n1 docker run --rm --memory=512m {NAME} echo"

        def ours() -> float:
            took = seconds(partial(_array, lab.people[0]))
            # The other side must not pay for the removal of these containers.
            until(lambda: not lab.machine.dockerd.containers())
            return took

        sides: dict[str, Side] = {
            "Labyard": ours,
            "xargs docker run": lambda: seconds(lambda: plain.host.run("sh", "-c", xargs)),
        }
        compare(f"{_RUNS} short runs, {_AT_ONCE} at once", "s", rounds, sides)


def _array(person: Person) -> None:
    flags = ["--no-upload", "--no-input", f"--array=1-{_RUNS}%{_AT_ONCE}"]
    person.command("run", *flags, "--", "echo")
