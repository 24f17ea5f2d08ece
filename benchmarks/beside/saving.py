"""Saving a running environment after a change of 10M, beside `docker commit`."""

import itertools
import time
from functools import partial

from backend.provisioners.docker.default_image import NAME
from benchmarks.beside import ssh
from benchmarks.beside.bench import Bench, bench
from benchmarks.beside.plain import PlainMachine
from benchmarks.turns import compare, seconds
from tests.support.lab.snapshots import store_bytes

_CHANGE = "head -c 10M /dev/urandom >/var/tmp/new && mv /var/tmp/new ~/change"
# Half of it is in ten large files, and half in 20,000 small ones.
FILL = (
    "mkdir ~/large ~/small && head -c 1000M /dev/urandom | split -b 100M - ~/large/ && "
    "head -c 1000M /dev/urandom | split -a 4 -b 51200 - ~/small/"
)
_names = (f"s{number}" for number in itertools.count())


def save(rounds: int = 7) -> None:
    with bench() as lab:
        [person], machine = lab.people, PlainMachine(lab)
        line = person.start("work", disk="5G")
        machine.host.run("docker", "run", "--detach", "--name=work", NAME, "sleep", "infinity")
        sides = {
            "Labyard": partial(_snapshot, lab, line),
            "docker commit": partial(_commit, machine),
        }
        print(f"The first snapshot, with the image: {_snapshot(lab, line):.1f} s")
        compare("The default image, and nothing else", "s", rounds, sides)

        ssh.run(line, FILL)
        machine.host.run("docker", "exec", "work", "sh", "-c", FILL)
        print(f"The first snapshot after adding 2G: {_snapshot(lab, line):.1f} s")
        before = store_bytes(lab.lab)
        compare("With 2G of files of its own", "s", rounds, sides)
        snapshots = len(person.client.snapshots("work"))
        print(f"{snapshots} snapshots. The last rounds added {store_bytes(lab.lab) - before:,} B.")


def _snapshot(lab: Bench, line: list[str]) -> float:
    client = lab.people[0].client
    ssh.run(line, f"{_CHANGE} && sync")
    time.sleep(1)
    return seconds(lambda: client.create_snapshot("work", next(_names)))


def _commit(machine: PlainMachine) -> float:
    machine.host.run("docker", "exec", "work", "sh", "-c", f"{_CHANGE} && sync")
    time.sleep(1)
    took = seconds(lambda: machine.host.run("docker", "commit", "work", "saved"))
    machine.host.run("docker", "rmi", "saved")
    return took
