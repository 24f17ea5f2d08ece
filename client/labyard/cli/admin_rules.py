"""Admins' commands for quotas, presets and machines' time."""

from typing import Annotated

import typer

from labyard.cli.help import examples
from labyard.cli.options import SPAN, SPEC, ZONE, Fields, MachineName, PresetName, with_fields
from labyard.cli.output import Json, moment, say, show_list, tell
from labyard.client import Client

app = typer.Typer()

Reason = Annotated[str, typer.Option(help="Members see it.")]


@app.command(
    epilog=examples(
        "admin set-quota --gpus 2 --longest 7d",
        "admin set-quota --person ada --gpus 8 --until '15 May'",
    )
)
@with_fields(
    person="Whose. Without this or --group, it is each person's.",
    group="Of all its members together.",
    until="Makes it an exception that ends then.",
    cpus="At once.",
    memory="At once.",
    gpus="At once.",
    gpu_hours="Booked ahead.",
    longest="Of one lease, such as 7d.",
    disks="How many environments are kept.",
    disk="The size of all their disks.",
    priority="The highest in the queue.",
    **ZONE,
)
def set_quota(fields: Fields, as_json: Json = False) -> None:
    """Set a quota or an exception, in place of the one before."""
    with Client() as client:
        quota = client.set_quota(**fields)
    until = f", until {moment(quota.until)}" if quota.until else ""
    tell(quota, as_json, f"For {quota.whose}{until}: {quota.in_words}.")


@app.command()
def quotas(as_json: Json = False) -> None:
    """List the quotas and exceptions."""
    with Client() as client:
        found = client.quotas()
    show_list(
        found,
        as_json,
        "There are none. Set one: labyard admin set-quota --gpus 2",
        id=lambda one: one.id,
        whose=lambda one: one.whose,
        limits=lambda one: one.in_words,
        until=lambda one: one.until and moment(one.until),
    )


@app.command()
def remove_quota(quota_id: str) -> None:
    """Remove one, by its id."""
    with Client() as client:
        client.remove_quota(quota_id)
    say("The quota is removed.")


@app.command(epilog=examples("admin set-preset large --cpus 16 --memory 64G"))
@with_fields(description="What it is for.", duration="Its guarantee.", **SPEC)
def set_preset(name: str, fields: Fields, as_json: Json = False) -> None:
    """Give a spec a name, in place of any of that name."""
    with Client() as client:
        preset = client.set_preset(name, **fields)
    tell(preset, as_json, f"{preset.name} is {', '.join([preset.size, *preset.needs])}.")


@app.command()
def remove_preset(name: PresetName) -> None:
    """Remove a preset. Environments that were made from it stay."""
    with Client() as client:
        client.remove_preset(name)
    say("The preset is removed.")


@app.command()
def set_machine(
    name: MachineName,
    labels: Annotated[str | None, typer.Option(help="All of them, as in a,b. '' for none.")] = None,
    share_cards: Annotated[
        bool | None,
        typer.Option("--share-cards/--whole-cards", help="Shares are kept by trust alone."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Label a machine, or let people ask for shares of its cards."""
    with Client() as client:
        machine = client.change_machine(name, labels=labels, shares_cards=share_cards)
    cards = "shares of its cards" if machine.shares_cards else "whole cards"
    labels = ", ".join(machine.labels) or "none"
    tell(machine, as_json, f"{machine.name} gives out {cards}. Its labels: {labels}.")


@app.command(epilog=examples("admin drain gpu3 --reason 'A fan is broken'"))
def drain(name: MachineName, reason: Reason = "", as_json: Json = False) -> None:
    """Give a machine nothing new. What runs there runs on, and its reservations move."""
    with Client() as client:
        machine = client.change_machine(name, drained=True, reason=reason)
        stuck = [one for one in client.reservations(everyone=True) if one.state == "endangered"]
    line = f"{machine.name} is drained. To undo that: labyard admin resume {machine.name}"
    tell(machine, as_json, line)
    for one in stuck:
        say(f"{one.owner}/{one.name}: {one.detail} {one.owner} has been told.")


@app.command()
def resume(name: MachineName, as_json: Json = False) -> None:
    """Let a drained machine take environments again."""
    with Client() as client:
        machine = client.change_machine(name, drained=False)
    tell(machine, as_json, f"{machine.name} takes environments again.")


@app.command(epilog=examples("admin plan-maintenance gpu3 --start 'sat 8:00' --duration 4h"))
@with_fields(**SPAN)
def plan_maintenance(
    machine: MachineName,
    fields: Fields,
    reason: Reason = "",
    force: Annotated[bool, typer.Option("--force", help="Cut short what is in the way.")] = False,
    as_json: Json = False,
) -> None:
    """Close a machine for a time. Reservations move, and all else is stopped with notice."""
    with Client() as client:
        planned = client.plan_maintenance(machine, reason=reason, force=force, **fields)
    tell(planned, as_json, f"{planned.machine} is closed {planned.when}.")


@app.command()
def maintenance(as_json: Json = False) -> None:
    """List the maintenance that is planned."""
    with Client() as client:
        found = client.maintenance()
    show_list(
        found,
        as_json,
        "None is planned.",
        id=lambda one: one.id,
        machine=lambda one: one.machine,
        when=lambda one: one.when,
        reason=lambda one: one.reason,
    )


@app.command()
def cancel_maintenance(maintenance_id: str) -> None:
    """Call it off, or end it early."""
    with Client() as client:
        client.cancel_maintenance(maintenance_id)
    say("The maintenance is called off.")


@app.command()
def outbox(as_json: Json = False) -> None:
    """List the notices that have not gone out by mail or webhook, and why."""
    with Client() as client:
        found = client.outbox()
    show_list(
        found,
        as_json,
        "All have gone out.",
        person=lambda one: one.person,
        way=lambda one: one.way,
        subject=lambda one: one.subject,
        next=lambda one: moment(one.due_at) if one.due_at else "given up",
        problem=lambda one: one.problem,
    )
