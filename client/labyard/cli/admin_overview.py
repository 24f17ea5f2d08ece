"""Admins' commands for what goes on, and for stepping in."""

from datetime import timedelta
from typing import Annotated

import typer

from labyard.cli.help import examples
from labyard.cli.options import ZONE, EnvironmentName, Fields, with_fields
from labyard.cli.output import Json, moment, say, show_json, show_list, show_table, size, tell
from labyard.client import Client
from labyard.models import Amounts

app = typer.Typer()


@app.command()
def overview(as_json: Json = False) -> None:
    """Show what is used of what is leased, by machine and person, and what needs a look."""
    with Client() as client:
        lab = client.overview()
    if as_json:
        show_json(lab)
        return
    columns = ("CPUS", "MEMORY", "GPUS")
    say("Each figure is used / leased, and for a machine, / offered.")
    rows = [(m.name, *_beside(m.used, m.leased, m.offered), m.state) for m in lab.machines]
    show_table([("MACHINE", *columns, "STATE"), *rows])
    people = [(one.name, *_beside(one.used, one.leased)) for one in lab.people]
    idle = [
        (f"{one.owner}/{one.name}", one.machine, one.size, timedelta(minutes=one.seconds // 60))
        for one in lab.idle
    ]
    lent = [(one.name, *_beside(one.lent)) for one in lab.machines if one.lent.cpus]
    troubles = [(one.machine, one.text) for one in lab.troubles]
    for heading, lines in (
        (("PERSON", *columns), people),
        (("LENT ON", *columns), lent),
        (("IDLE", "MACHINE", "SIZE", "FOR"), idle),
        (("LOOK AT", "WHY"), troubles),
    ):
        if lines:
            print()
            show_table([heading, *lines])


@app.command()
def disks(as_json: Json = False) -> None:
    """List everyone's disks, the fullest first."""
    with Client() as client:
        found = sorted(client.disks(), key=lambda one: -(one.used_bytes or 0))
    show_list(
        found,
        as_json,
        "There are none.",
        owner=lambda one: one.owner + " (gone)" * one.owner_is_gone,
        name=lambda one: one.name,
        machine=lambda one: one.machine,
        used=lambda one: one.used_bytes is not None and size(one.used_bytes),
        size=lambda one: size(one.size_bytes),
        made=lambda one: moment(one.created_at),
        stopped=lambda one: one.stopped_at and moment(one.stopped_at),
    )


@app.command(epilog=examples("admin override train --owner ada --until now --reason 'For a class'"))
@with_fields(**ZONE)
def override(
    name: EnvironmentName,
    owner: Annotated[str, typer.Option(help="Whose it is.")],
    until: Annotated[str, typer.Option(help="Such as 'fri 18:00'. With now, it is borrowed.")],
    reason: Annotated[str, typer.Option(help="Its owner is told.")],
    fields: Fields,
    as_json: Json = False,
) -> None:
    """Set the end of a guarantee: sooner than it was, or past a quota."""
    with Client() as client:
        changed = client.override(name, owner=owner, until=until, reason=reason, **fields)
    tell(changed, as_json, f"{changed.name}: {changed.guarantee}")


def _beside(*amounts: Amounts) -> tuple[str, str, str]:
    return (
        " / ".join(f"{round(one.cpus, 1):g}" for one in amounts),
        " / ".join(size(one.memory_bytes) for one in amounts),
        " / ".join(f"{round(one.gpus, 1):g}" for one in amounts) if amounts[-1].gpus else "",
    )
