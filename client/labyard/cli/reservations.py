from typing import Annotated

import typer

from labyard.cli.help import examples
from labyard.cli.options import (
    SPAN,
    SPEC,
    Everyone,
    Fields,
    NewName,
    Owner,
    Reason,
    ReservationName,
    with_fields,
)
from labyard.cli.output import Json, say, show_json, show_list, show_table, show_value
from labyard.client import Client
from labyard.models import Reservation

app = typer.Typer()
_group = typer.Typer(help="Your bookings. Make one with: labyard reserve.", no_args_is_help=True)

_WEEKS = "Weekly, for this many weeks."


@app.command(
    epilog=examples(
        "reserve paper --gpus 4 --start 'tomorrow 9:00' --duration 2d",
        "reserve class --start 'tue 14:00' --end 16:00 --weeks 12 --group students",
    )
)
@with_fields(
    **SPAN,
    weeks=_WEEKS,
    group="Whose members may draw on it too.",
    environment="One of yours, which it starts.",
    new_environment="The name of a new one, which it starts.",
    **SPEC,
)
def reserve(name: NewName, fields: Fields, as_json: Json = False) -> None:
    """Book room ahead, once or weekly. Your environments then draw on it."""
    with Client() as client:
        _show(client.reserve(name, **fields), as_json)


@_group.command("list")
def list_them(everyone: Everyone = False, as_json: Json = False) -> None:
    """List yours and your groups', the next first."""
    with Client() as client:
        found = client.reservations(everyone=everyone)
    show_list(
        found,
        as_json,
        "There are none. Book one: labyard reserve NAME --start 'tomorrow 9:00' --duration 8h",
        owner=lambda one: one.owner,
        name=lambda one: one.name,
        state=lambda one: one.state,
        next=lambda one: one.when,
        weeks=lambda one: len(one.times),
        machine=lambda one: one.machine,
        size=lambda one: one.size,
    )


@_group.command()
def show(name: ReservationName, owner: Owner = None, as_json: Json = False) -> None:
    """Show a reservation and all its times."""
    with Client() as client:
        _show(client.reservation(name, owner=owner), as_json)


@_group.command(
    epilog=examples(
        "reservations change paper --gpus 2",
        "reservations change class --start 15:00 --end 17:00",
    )
)
@with_fields(**SPAN, weeks=_WEEKS, **SPEC)
def change(
    name: ReservationName,
    fields: Fields,
    owner: Owner = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the result.")] = False,
    as_json: Json = False,
) -> None:
    """Change all its remaining weeks. What you leave out stays, also the day and the end."""
    with Client() as client:
        call = client.preview_reservation_change if dry_run else client.change_reservation
        _show(call(name, owner=owner, **fields), as_json)


@_group.command()
def cancel(name: ReservationName, owner: Owner = None, reason: Reason = None) -> None:
    """Give it back. What runs in it runs on."""
    with Client() as client:
        client.cancel_reservation(name, owner=owner, reason=reason)
    say(f"{name} is cancelled.")


@_group.command()
def feed(
    revoke: Annotated[bool, typer.Option("--revoke", help="Make no new one.")] = False,
    as_json: Json = False,
) -> None:
    """Print a new address of your reservations for a calendar. The one before stops working."""
    with Client() as client:
        if revoke:
            client.revoke_feed()
        else:
            show_value("url", client.new_feed(), as_json)


def _show(one: Reservation, as_json: bool) -> None:
    if as_json:
        show_json(one)
        return
    facts = {
        "name": one.name,
        "for": f"{one.owner} and @{one.group}" if one.group else one.owner,
        "state": f"{one.state}. {one.detail}" if one.detail else one.state,
        "size": one.size,
        "needs": ", ".join(one.needs),
        "starts": one.environment,
    }
    times = (("time", f"{time.when}, on {time.machine}") for time in one.times)
    show_table([*((label, fact) for label, fact in facts.items() if fact), *times])


app.add_typer(_group, name="reservations")
