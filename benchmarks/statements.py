"""Counts the SQL statements of the portal's most frequent operations, on SQLite.

python -m benchmarks.statements [--show]
"""

import argparse
import random
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from backend.services.control.control_loop import tick
from benchmarks.deadline import deadline
from tests.support.portal.api import create, gpu, reserve
from tests.support.portal.query_counter import Statement, recorded
from tests.support.portal.stage import GIB, Stage

HEARTBEAT_SECONDS = 9


def fill(stage: Stage) -> None:
    """Give the lab running and stopped environments, future reservations and a waiting queue."""
    for name in ("m1", "m2"):
        stage.machine(name, cards=[gpu(f"GPU-{name}")])
    for name in ("ada", "bob", "eve", "kim"):
        person = stage.person(name)
        create(person, f"{name}-stopped", cpus=1, memory="1G", disk="1G")
        stage.settle()
        person.post(f"/environments/{name}-stopped/stop").raise_for_status()
        stage.settle()
        create(person, f"{name}-running", cpus=2, memory="1G", disk="1G", duration="8h")
        reserve(person, "later", "2 9:00", "2 12:00", cpus=1, memory="1G", disk="1G")
    for number in range(5):
        create(person, f"waiting-{number}", cpus=2, memory="1G", disk="1G", queue=True)
    stage.reach("0:05")
    for agent in stage.agents:
        _send_figures(agent, random.Random(0))
    while tick(stage.lab):
        pass


def creates(stage: Stage) -> list[list[Statement]]:
    """Count creates over HTTP that start at once, with authentication and an idempotency key.

    Each finds one machine changed, and must choose among machines with GPUs.
    """
    for name in ("m3", "m4"):
        stage.machine(name, cpus=16, memory=64 * GIB, cards=[gpu(f"{name}-{n}") for n in range(4)])
    person, counted = stage.person("lee"), []
    for number in range(6):
        stage.advance(seconds=1)
        asked = {
            "name": f"new-{number}",
            "cpus": 1,
            "memory": "1G",
            "disk": "1G",
            "gpus": number % 2,
        }
        with recorded(person) as statements:
            reply = person.post(
                "/environments", json=asked, headers={"Idempotency-Key": str(number)}
            )
        assert reply.json()["state"] == "starting"
        counted.append(statements)
    return counted[1:]  # The first gives the person their block of IDs.


def heartbeats(stage: Stage) -> list[list[Statement]]:
    """Count reports over HTTP in which only figures change, for more than two minutes."""
    chance, counted = random.Random(1), []
    for _ in range(15):
        stage.advance(seconds=HEARTBEAT_SECONDS)
        counted += [_send_figures(agent, chance) for agent in stage.agents]
    return counted


def ticks(stage: Stage) -> list[tuple[bool, list[Statement]]]:
    """Count two minutes of ticks between heartbeats. Each comes with whether it ran the steps."""
    chance, counted = random.Random(2), []
    for number in range(60):
        stage.advance(seconds=2)
        for agent in stage.agents if number % 5 == 0 else ():
            _send_figures(agent, chance)
        with recorded() as statements:
            counted.append((tick(stage.lab), statements))
    return counted


def _send_figures(agent: Any, chance: random.Random) -> list[Statement]:
    starts = agent.orders()["starts"]
    agent.cards[0] |= {"use_percent": chance.randrange(100)}
    insides = [
        {
            "start_id": start["id"],
            "usage": {"cpu_millis": chance.randrange(2000), "memory_bytes": chance.randrange(GIB)},
            "activity": {"quiet_seconds": chance.choice([0, 30]), "was_active": bool(number)},
        }
        for number, start in enumerate(starts)
    ]
    with recorded(agent.http) as statements:
        agent.report(
            free_disk_bytes=90 * GIB + chance.randrange(GIB // 10),
            starts=[{"id": start["id"], "observed": "running"} for start in starts],
            disks=[start["disk_id"] for start in starts],
            stored_mib=[chance.randrange(1000) for _ in starts],
            insides=insides,
        ).raise_for_status()
    return list(statements)


def _ticks_that(have_worked: bool) -> Callable[[Stage], Sequence[list[Statement]]]:
    return lambda stage: [found for worked, found in ticks(stage) if worked == have_worked]


_OPERATIONS: dict[str, Callable[[Stage], Sequence[list[Statement]]]] = {
    "a create": creates,
    "a heartbeat": heartbeats,
    "an idle tick": _ticks_that(have_worked=False),
    "a tick that runs the steps": _ticks_that(have_worked=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--show", action="store_true", help="also print the longest sequence")
    shows = parser.parse_args().show
    for name, measure in _OPERATIONS.items():
        with tempfile.TemporaryDirectory() as folder, Stage(Path(folder)) as stage:
            fill(stage)
            counted = sorted(measure(stage), key=len)
        print(f"{name}: {len(counted[0])} to {len(counted[-1])} statements, in {len(counted)} runs")
        for statement in counted[-1] if shows else ():
            print("   ", " ".join(statement.text.split())[:100])


if __name__ == "__main__":
    with deadline(10 * 60):
        main()
