"""What the programs take while there is nothing to do."""

import time
from functools import partial
from typing import Any

from benchmarks.beside import ssh
from benchmarks.beside.bench import bench
from benchmarks.beside.nomad import Nomad
from benchmarks.beside.plain import PlainMachine
from benchmarks.turns import compare


def memory(rounds: int = 6) -> None:
    """Each has started, entered and deleted one container before."""
    with bench() as lab:
        nomad, [person] = Nomad(PlainMachine(lab)), lab.people
        ssh.run(person.start("once"), "true")
        person.delete("once")
        ssh.until_in(nomad.start("once"))
        nomad.delete("once")
        hub = lab.lab.hub
        ours = {"agent": lab.machine.agent, "portal": hub.portal, "gateway": hub.gateway}
        for name, program in ours.items():
            sides = {name: partial(_resident, program), "Nomad": partial(_resident, nomad.agent)}
            compare(f"Resident memory of the {name}", "MB", rounds, sides)


def _resident(program: Any) -> float:
    time.sleep(1)
    return float(program.process.memory_info().rss / 1e6)
