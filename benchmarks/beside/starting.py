"""From asking until `ssh … true` returns, with the image at hand."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.beside import ssh
from benchmarks.beside.bench import Bench, Person, bench, in_the_network_of
from benchmarks.beside.nomad import Nomad
from benchmarks.beside.plain import PlainMachine
from benchmarks.turns import Side, compare, seconds

_CROWD = 30
_names = (f"e{number}" for number in itertools.count())


def one(rounds: int = 15) -> None:
    with bench() as lab:
        machine = PlainMachine(lab)
        sides: dict[str, Side] = {
            "Labyard": partial(_labyard, lab.people),
            "Nomad": partial(_nomad, Nomad(machine), 1),
            "docker run": machine.time_a_start,
        }
        compare("One start", "s", rounds, sides)


def release(rounds: int = 30) -> None:
    def start_in(side: Bench) -> float:
        [person], name = side.people, next(_names)
        with in_the_network_of(side.lab.hub.host.pid):
            took = seconds(lambda: ssh.run(person.start(name, disk="1G"), "true"))
            # That release has no trash, and answers a delete in another form.
            person.client.wait(person.client.stop(name))
        return took

    with bench() as now, bench(is_released=True) as before:
        sides = {"Labyard": partial(start_in, now), "the first release": partial(start_in, before)}
        compare("One start", "s", rounds, sides)


def crowd(rounds: int = 5) -> None:
    with bench(people=_CROWD) as lab:
        sides = {
            "Labyard": partial(_labyard, lab.people),
            "Nomad": partial(_nomad, Nomad(PlainMachine(lab)), _CROWD),
        }
        compare(f"{_CROWD} starts at once, until the last", "s", rounds, sides)


def _labyard(people: list[Person]) -> float:
    name, began = next(_names), time.perf_counter()
    with ThreadPoolExecutor(len(people)) as pool:
        list(pool.map(lambda person: ssh.run(person.start(name), "true"), people))
        took = time.perf_counter() - began
        list(pool.map(lambda person: person.delete(name), people))
    return took


def _nomad(nomad: Nomad, count: int) -> float:
    names, began = list(itertools.islice(_names, count)), time.perf_counter()
    with ThreadPoolExecutor(count) as pool:
        list(pool.map(lambda name: ssh.until_in(nomad.start(name)), names))
        took = time.perf_counter() - began
        list(pool.map(nomad.delete, names))
    return took
