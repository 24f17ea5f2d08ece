"""Commands that show which resources are available, and when."""

from datetime import timedelta
from typing import Annotated, NoReturn

import typer

from labyard.cli.base import App, connect, examples
from labyard.cli.options import SPAN, SPEC, EnvironmentName, Fields, Owner, with_fields
from labyard.cli.output import (
    counted,
    exit_if_json,
    moment,
    printable,
    report,
    say,
    show_if_json,
    show_list,
    show_table,
)
from labyard.cli.shared_flags import flags
from labyard.models import Machine
from labyard.sizes import size

app = App("Resources and reservations")

_TO_ROUND_UP = timedelta(minutes=1, microseconds=-1)


@app.command(
    epilog=examples(
        "free", "free --gpus 2 --gpu-memory 40G", "free --cpus 32 --start 'mon 9:00' --duration 8h"
    )
)
@with_fields(**SPAN, **SPEC)
def free(fields: Fields) -> None:
    """Show which resources are free now.

    If you give a size or a time, this checks whether the lab has enough free resources for it.
    """
    if fields:
        _show_availability(fields)
    usable = [
        machine
        for machine in connect().machines()
        if machine.state == "online" and machine.drained is None
    ]
    usable.sort(
        key=lambda machine: (-machine.free_gpus, -machine.free_cpus, -machine.free_memory_bytes)
    )
    show_list(
        usable,
        "No machine accepts environments now. See: labyard machines",
        "machine cpus memory disk gpus borrowed",
        machine=lambda machine: machine.name,
        cpus=lambda machine: f"{machine.free_cpus:g}",
        memory=lambda machine: size(machine.free_memory_bytes),
        disk=lambda machine: size(machine.free_disk_bytes),
        gpus=_gpus,
        borrowed=_borrowed,
    )
    if not flags.json and any(map(_borrowed, usable)):
        say("You can also get borrowed resources, after their user has been warned.")


@app.command()
@with_fields(**SPAN, **SPEC)
def availability(fields: Fields) -> None:
    """Check whether the lab has enough free resources for a request.

    This checks for now, or for the time given with --start. If there are not enough, it lists
    alternatives and exits with status 1.
    """
    _show_availability(fields)


@app.command()
@with_fields(**SPAN)
def calendar(fields: Fields) -> None:
    """List each machine's bookings for the coming week."""
    show_list(
        connect().calendar(**fields),
        "Nothing is booked then.",
        "machine what when size whose",
        whose=lambda entry: entry.name,
    )


@app.command()
def queue() -> None:
    """List the environments that are waiting in the queue, if you are allowed to see them."""
    show_list(
        connect().queue(),
        "Nothing of yours is in the queue.",
        "place name priority expected size",
        place=lambda env: env.queue_place,
        name=lambda env: f"{env.owner}/{env.name}",
        expected=lambda env: env.expected_start and moment(env.expected_start + _TO_ROUND_UP),
    )


@app.command(
    context_settings={"ignore_unknown_options": True}, epilog=examples("priority train -5")
)
def priority(
    name: EnvironmentName,
    priority: Annotated[
        int,
        typer.Argument(
            help="The new priority, where higher numbers start first. It can be from -100 up to "
            "the limit in your quota."
        ),
    ],
    owner: Owner = None,
) -> None:
    """Change the priority of a queued environment."""
    changed = connect().set_priority(name, priority, owner=owner)
    report(changed, f"{changed.name}: {changed.state}. {changed.detail}".strip())


@app.command()
def machines() -> None:
    """List the lab's machines, and what is free on them."""
    all_machines = connect().machines()
    exit_if_json(all_machines)
    if not all_machines:
        say("The lab has no machines yet. An admin adds one: labyard admin add-machine NAME")
        return
    rows = [
        (
            machine.name,
            machine.state if machine.drained is None else f"{machine.state}, drained",
            f"{machine.free_cpus:g} of {machine.cpus:g}",
            f"{size(machine.free_memory_bytes)} of {size(machine.memory_bytes)}",
            size(machine.free_disk_bytes),
            f"{machine.free_gpus} of {machine.gpus}" if machine.gpus else "",
            f"{machine.outside_cpus:.1f} CPUs, {size(machine.outside_memory_bytes)}",
            {"kvm": "KVM", "tcg": "emulated"}.get(machine.vms or "", "no"),
            ",".join(machine.labels),
            machine.detail or machine.drained or "",
        )
        for machine in all_machines
    ]
    free = ("FREE CPUS", "FREE MEMORY", "FREE DISK", "FREE GPUS")
    show_table([("NAME", "STATE", *free, "USED OUTSIDE", "VMS", "LABELS", ""), *rows])
    for machine in all_machines:
        for warning in machine.warnings:
            say(f"{machine.name}: {warning}")


@app.command()
def presets() -> None:
    """List the lab's presets, which are named sizes."""
    show_list(
        connect().presets(),
        "The lab has no presets.",
        "name size description",
        size=lambda preset: ", ".join([preset.size, *preset.needs]),
    )


@app.command()
def quota() -> None:
    """Show your quota, which is the most that can be guaranteed to you.

    Above your quota, you can still borrow idle resources. An environment on borrowed resources can
    be stopped, after a warning, when someone else needs them.
    """
    show_list(
        connect().my_quota(),
        "No quota limits you now.",
        "whose limit used until",
        limit=lambda limit: limit.label,
        used=lambda limit: limit.in_words,
    )


def _show_availability(fields: Fields) -> NoReturn:
    answer = connect().availability(**fields)
    if not show_if_json(answer):
        print(printable(f"{answer.spec.size}: {answer.detail}"))
        show_table(answer.machines.items())
    raise typer.Exit(0 if answer.fits else 1)


def _gpus(machine: Machine) -> str:
    whole = (card for card in machine.cards if not card.is_split)
    models = dict.fromkeys(f"{card.model} {size(card.memory_bytes)}" for card in whole)
    return f"{machine.free_gpus} of {machine.gpus}: {', '.join(models)}" if machine.gpus else ""


def _borrowed(machine: Machine) -> str:
    cpus = machine.unpromised_cpus - machine.free_cpus
    gpus = machine.unpromised_gpus - machine.free_gpus
    memory = machine.unpromised_memory_bytes - machine.free_memory_bytes
    amounts = ((gpus, counted(gpus, "GPU")), (cpus, counted(cpus, "CPU")), (memory, size(memory)))
    return ", ".join(words for amount, words in amounts if amount > 0)
