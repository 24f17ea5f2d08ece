"""Moving a stopped environment's disk to another machine, beside rsync over SSH."""

import shlex
from functools import partial
from typing import Any

from benchmarks.beside import ssh
from benchmarks.beside.bench import CPUS, Bench, bench
from benchmarks.beside.saving import FILL
from benchmarks.turns import compare, seconds
from tests.support.lab.members import new_key
from tests.support.lab.waiting import until

_PORT = 2200


def move(rounds: int = 5) -> None:
    with bench(has_two=True) as lab:
        [person], keys = lab.people, lab.lab.sandbox.folder
        ssh.run(person.start("moved", disk="5G"), FILL)
        person.client.wait(person.client.stop("moved"))
        new_key(keys / "rsync")
        options = f"-h{keys}/rsync", f"-oAuthorizedKeysFile={keys}/rsync.pub", "-oStrictModes=no"
        for machine in lab.lab.machines.values():
            machine.host.run("mkdir", "-p", "/run/sshd")
            machine.host.spawn(
                "sshd", "/usr/sbin/sshd", "-De", "-f/dev/null", f"-p{_PORT}", *options
            )
        sides = {"Labyard": partial(_ours, lab), "rsync": partial(_rsync, lab)}
        compare("Moving a disk with 2G of files", "s", rounds, sides)


def _ends(lab: Bench) -> tuple[Any, Any]:
    machines = dict(lab.lab.machines)
    source = machines.pop(lab.people[0].client.environment("moved").machine)
    [target] = machines.values()
    until(lambda: not target.disks())
    target.host.run("sync")
    return source, target


def _ours(lab: Bench) -> float:
    """This includes the start on the other machine."""
    [person], (source, _) = lab.people, _ends(lab)
    client = person.client
    person.start("filler", cpus=CPUS, machine=source.name, disk="100M")
    took = seconds(lambda: client.wait(client.start("moved")))
    if client.environment("moved").machine == source.name:
        raise RuntimeError("The environment did not move.")
    client.wait(client.stop("moved"))
    person.delete("filler")
    return took


def _rsync(lab: Bench) -> float:
    """It copies the disk's file, and syncs it, as a move must before the original can go."""
    source, target = _ends(lab)
    [disk], copy = source.disks(), target.host.folder / "copy"
    *shell, login = ssh.line(lab.lab.sandbox.folder / "rsync", f"root@{target.address}", _PORT)
    flags = "--archive", "--sparse", "--fsync", f"--rsh={shlex.join(shell)}"
    took = seconds(lambda: source.host.run("rsync", *flags, f"{disk}/", f"{login}:{copy}"))
    target.host.run("rm", "-r", copy)
    return took
