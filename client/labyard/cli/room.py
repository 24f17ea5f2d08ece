"""What can be had, and when."""

import typer

from labyard.cli.options import SPAN, SPEC, Fields, Owner, with_fields
from labyard.cli.output import Json, moment, printable, say, show_json, show_list, show_table
from labyard.client import Client

app = typer.Typer()


@app.command()
@with_fields(**SPAN, **SPEC)
def availability(fields: Fields, as_json: Json = False) -> None:
    """Say whether this fits, now or at a --start, and else what does. The status is 1 if not."""
    with Client() as client:
        found = client.availability(**fields)
    if as_json:
        show_json(found)
    else:
        print(printable(f"{found.raw['spec']['size']}: {found.detail}"))
        show_table(found.machines.items())
    raise typer.Exit(0 if found.fits else 1)


@app.command()
@with_fields(**SPAN)
def calendar(fields: Fields, as_json: Json = False) -> None:
    """List what holds each machine's room in the coming week."""
    with Client() as client:
        found = client.calendar(**fields)
    show_list(
        found,
        as_json,
        "Nothing is booked then.",
        machine=lambda one: one.machine,
        what=lambda one: one.what,
        when=lambda one: one.when,
        size=lambda one: one.size,
        whose=lambda one: one.name,
    )


@app.command()
def queue(as_json: Json = False) -> None:
    """List what waits in the queue, of all that you may see."""
    with Client() as client:
        found = client.queue()
    show_list(
        found,
        as_json,
        "Nothing of yours is in the queue.",
        place=lambda one: one.queue_place,
        name=lambda one: f"{one.owner}/{one.name}",
        priority=lambda one: str(one.priority),
        expected=lambda one: one.expected_start and moment(one.expected_start),
        size=lambda one: one.size,
    )


@app.command(context_settings={"ignore_unknown_options": True})
def priority(name: str, priority: int, owner: Owner = None) -> None:
    """Change the priority of what waits in the queue."""
    with Client() as client:
        changed = client.set_priority(name, priority, owner=owner)
    say(f"{changed.name}: {changed.state}. {changed.detail}".strip())


@app.command()
def presets(as_json: Json = False) -> None:
    """List the sizes that the lab has given names."""
    with Client() as client:
        found = client.presets()
    show_list(
        found,
        as_json,
        "The lab has no presets.",
        name=lambda one: one.name,
        size=lambda one: ", ".join([one.size, *one.needs]),
        description=lambda one: one.description,
    )


@app.command()
def quota(as_json: Json = False) -> None:
    """Show how much you may be guaranteed. Beyond that you may borrow idle room."""
    with Client() as client:
        found = client.my_quota()
    show_list(
        found,
        as_json,
        "No quota limits you.",
        whose=lambda one: one.whose,
        limit=lambda one: one.label,
        used=lambda one: one.in_words,
        until=lambda one: one.until and moment(one.until),
    )
