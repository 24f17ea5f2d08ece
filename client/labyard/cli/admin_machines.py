"""Admin commands for machines and their maintenance."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Annotated, NoReturn

import typer

from labyard.cli import statuses
from labyard.cli.base import App, connect, examples
from labyard.cli.options import SPAN, Fields, MachineName, Yes, with_fields
from labyard.cli.output import (
    counted,
    exit_if_json,
    report,
    say,
    show_if_json,
    show_list,
    show_table,
    table,
)
from labyard.cli.shared_flags import WAITING, flags
from labyard.errors import LabyardError
from labyard.models import Affected
from labyard.sizes import size

app = App("Machines and maintenance")

Reason = Annotated[str, typer.Option(help="The reason, which members of the lab can see.")]
DryRun = Annotated[
    bool, typer.Option("--dry-run", help="List who would be affected, but do not change anything.")
]


@app.command(epilog=examples("admin add-machine gpu3"))
def add_machine(name: Annotated[str, typer.Argument(help="A name for the new machine.")]) -> None:
    """Print the command that adds a machine to the lab."""
    client = connect()
    enrolment = client.add_machine(name)
    exit_if_json(enrolment)
    until = f"{enrolment.expires_at.astimezone():%d %b, %H:%M}"
    say(f'Run this as root on "{enrolment.machine}". It works once, until {until}.')
    print(f"labyard-agent enrol --portal {client.url} --token {enrolment.token}")


@app.command()
def set_machine(
    name: MachineName,
    labels: Annotated[
        str | None,
        typer.Option(
            help="The machine's labels, separated by commas. They replace its current labels. Use "
            "'' to remove all."
        ),
    ] = None,
    share_cards: Annotated[
        bool | None,
        typer.Option(
            "--share-cards/--whole-cards",
            help="Whether people can request a fraction of a GPU on this machine. Nothing stops a "
            "program from using more than its fraction.",
        ),
    ] = None,
    forget_missing_cards: Annotated[
        bool,
        typer.Option(
            "--forget-missing-cards",
            help="Stop reporting GPUs as missing. Use this after you have removed GPUs from the "
            "machine.",
        ),
    ] = False,
) -> None:
    """Set a machine's labels, or let people request fractions of its GPUs."""
    machine = connect().change_machine(
        name, labels=labels, shares_cards=share_cards, forget_missing_cards=forget_missing_cards
    )
    line = f'Labels of machine "{machine.name}": {", ".join(machine.labels) or "none"}.'
    if machine.cards or share_cards is not None:
        line += f" It gives out {'fractions of its' if machine.shares_cards else 'whole'} GPUs."
    report(machine, line)


@app.command(epilog=examples("admin hold-back gpu3 --cpus 4 --memory 16G"))
@with_fields(
    cpus="The number of CPUs to set aside. Use 0 for none.",
    memory="The amount of memory to set aside, such as 16G. Use 0 for none.",
    cards="The UUIDs of the GPUs to set aside, separated by commas. Use '' for none.",
)
def hold_back(name: MachineName, fields: Fields) -> None:
    """Set aside some of a machine's resources for use outside Labyard.

    Running environments are not stopped.
    """
    machine = connect().change_machine(
        name, **{f"held_{key}": value for key, value in fields.items()}
    )
    held = f"{counted(machine.held_cpus, 'CPU')}, {size(machine.held_memory_bytes)} of memory"
    cards = counted(len(machine.held_cards), "GPU")
    report(machine, f'Machine "{machine.name}" holds back {held} and {cards}.')


@app.command(epilog=examples("admin self-test gpu3"), shared=WAITING)
def self_test(name: MachineName) -> None:
    """Start test containers on a machine, and check each GPU that is not in use."""
    result = connect().self_test(name, wait=not flags.no_wait, timeout=flags.timeout)
    if result.state == "running":
        report(result, "The self-test has begun. See its result with: labyard doctor")
    elif not show_if_json(result):
        show_table((check.subject, check.verdict) for check in result.checks)
    raise typer.Exit(statuses.FAILED if result.state == "failed" else 0)


@app.command(epilog=examples("admin retire gpu3"))
def retire(
    name: MachineName,
    reason: Reason = "",
    give_up_disks: Annotated[
        bool,
        typer.Option(
            "--give-up-disks",
            help="For a machine that will never work again: restore its environments from their "
            "snapshots, and permanently delete those that have no snapshot.",
        ),
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Remove a machine from the lab.

    Each disk on it moves to another machine when its environment stops.
    """
    client = connect()
    preview = partial(client.affected_by_retiring, name, give_up_disks=give_up_disks)
    if dry_run:
        _show_affected_and_exit(preview())
    if give_up_disks:
        _confirm(preview, f'Give up the disks on "{name}" permanently?', yes)
        if not (yes or sys.stdin.isatty()):
            raise LabyardError("Giving up disks cannot be undone. Add --yes to do that.")
    left = client.retire_machine(name, reason=reason, give_up_disks=give_up_disks)
    if flags.json or left.retired:
        report(left, f'Machine "{left.machine}" is retired. Stop its agent.')
        return
    say(
        f'Machine "{left.machine}" is removed once it is empty. To cancel that: labyard admin '
        f"resume {name}"
    )
    waits = {"Running": left.running, "Reserved": left.reservations, "Disks": left.disks}
    for what, names in waits.items():
        if names:
            say(f"{what}: {', '.join(names)}")


@app.command(epilog=examples("admin recover gpu3 --dry-run", "admin recover gpu3"))
def recover(name: MachineName, yes: Yes = False, dry_run: DryRun = False) -> None:
    """Restore a failed machine's environments on other machines, from their latest snapshots.

    If the machine works again later, each owner also gets the newer disk from it, as a second
    environment.
    """
    client = connect()
    preview = partial(client.affected_by_recovering, name)
    if dry_run:
        _show_affected_and_exit(preview())
    _confirm(preview, f'Recover these from "{name}"?', yes)
    if not show_if_json(client.recover(name)):
        say("The recovery has begun, and each owner is told. To follow it: labyard list --everyone")
        say(f'If "{name}" will never come back: labyard admin retire {name} --give-up-disks')


@app.command(epilog=examples("admin revoke-machine gpu3"), shared=())
def revoke_machine(name: MachineName) -> None:
    """Block a machine's agent, for example if the machine was stolen.

    Its environments keep running.
    """
    connect().revoke_machine(name)
    say(f'Machine "{name}" is blocked. To enrol it again: labyard admin add-machine {name}')


@app.command(epilog=examples("admin drain gpu3 --reason 'A fan is broken'"))
def drain(
    name: MachineName, reason: Reason = "", yes: Yes = False, dry_run: DryRun = False
) -> None:
    """Stop new environments from starting on a machine.

    Its environments keep running, and its reservations move to other machines.
    """
    client = connect()
    preview = partial(client.affected_by_draining, name)
    if dry_run:
        _show_affected_and_exit(preview())
    _confirm(preview, f'Drain "{name}"?', yes)
    machine = client.change_machine(name, drained=True, reason=reason)
    reservations = client.reservations(everyone=True)
    line = f'Machine "{machine.name}" is drained. To undo that: labyard admin resume {machine.name}'
    report(machine, line)
    for reservation in reservations:
        if reservation.state == "endangered":
            owner = reservation.owner
            say(f'{owner}/{reservation.name}: {reservation.detail} "{owner}" has been told.')


@app.command()
def resume(name: MachineName) -> None:
    """Let environments start on a drained machine again."""
    machine = connect().change_machine(name, drained=False)
    report(machine, f'Machine "{machine.name}" accepts environments again.')


@app.command(epilog=examples("admin plan-maintenance gpu3 --start 'sat 8:00' --duration 4h"))
@with_fields(**SPAN)
def plan_maintenance(
    machine: MachineName,
    fields: Fields,
    reason: Reason = "",
    force: Annotated[
        bool,
        typer.Option(
            "--force",
            help="Shorten the guarantees and reservations that overlap the maintenance and cannot "
            "move.",
        ),
    ] = False,
    yes: Yes = False,
    dry_run: DryRun = False,
) -> None:
    """Close a machine for maintenance during a given period.

    Its reservations move to other machines. Environments on it are stopped, after a warning.
    """
    client = connect()
    preview = partial(client.affected_by_maintenance, machine, **fields)
    if dry_run:
        _show_affected_and_exit(preview())
    # Without --force the portal refuses if anyone would lose time, so there is nothing to ask.
    is_refused = not force and any(entry.is_promised for entry in preview())
    _confirm(preview, f'Plan this maintenance on "{machine}"?', yes or is_refused)
    planned = client.plan_maintenance(machine, reason=reason, force=force, **fields)
    report(planned, f'Machine "{planned.machine}" is closed {planned.when}.')
    say(f"To undo that: labyard admin cancel-maintenance {planned.id}")


@app.command()
def maintenance() -> None:
    """List planned maintenance."""
    show_list(connect().maintenance(), "No maintenance is planned.", "id machine when reason")


@app.command(shared=())
def cancel_maintenance(
    maintenance_id: Annotated[
        str, typer.Argument(help="The ID, as labyard admin maintenance lists it.")
    ],
) -> None:
    """Cancel maintenance, or end it early.

    Reservations and guarantees that it shortened get their time back, if that time is still free.
    """
    restored = connect().cancel_maintenance(maintenance_id)
    say("The maintenance is cancelled.")
    for entry in restored:
        say(f"{entry.owner}/{entry.name}: {entry.effect}")


def _show_affected_and_exit(affected: list[Affected]) -> NoReturn:
    show_list(affected, "Nobody is affected.", "owner name what effect")
    raise typer.Exit


def _confirm(preview: Callable[[], list[Affected]], question: str, yes: bool) -> None:
    """List who is affected. On a terminal, ask, and ask again if the list has changed meanwhile."""
    shown = None
    while (affected := preview()) != shown:
        rows = ((f"{entry.owner}/{entry.name}", entry.what, entry.effect) for entry in affected)
        for line in table(rows).splitlines() or ["Nobody is affected."]:
            say(line)
        if yes or not sys.stdin.isatty():
            return
        typer.confirm(question, abort=True, err=True)
        shown = affected
