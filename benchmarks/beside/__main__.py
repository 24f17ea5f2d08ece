import argparse

from benchmarks.beside import (
    apps,
    command,
    disks,
    features,
    gateway,
    images,
    moving,
    projects,
    queueing,
    resting,
    saving,
    starting,
    sweeps,
)
from benchmarks.deadline import deadline

_ALL = {
    "start": starting.one,
    "release": starting.release,
    "crowd": starting.crowd,
    "first-start": images.first_start,
    "disk": disks.work,
    "move": moving.move,
    "app": apps.visit,
    "login": gateway.login,
    "copy": gateway.copy,
    "echo": gateway.echo,
    "queue": queueing.admit,
    "memory": resting.memory,
    "project": projects.create,
    "save": saving.save,
    "sweep": sweeps.short_runs,
    "features": features.own_work,
    "group-features": features.together,
    "admin-features": features.administration,
    "vm-features": features.vms,
    "command": command.respond,
}

parser = argparse.ArgumentParser(description="Labyard beside its peers. It needs root.")
parser.add_argument("work", nargs="+", choices=_ALL)
parser.add_argument("--rounds", type=int)
parser.add_argument("--minutes", type=float, default=15, help="the deadline for each work")
arguments = parser.parse_args()
for work in arguments.work:
    with deadline(arguments.minutes * 60):
        _ALL[work](*filter(None, [arguments.rounds]))
