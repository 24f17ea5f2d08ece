"""`labyard reserve` and `labyard reservations`."""

from typing import Annotated

import typer

from labyard.cli import completion
from labyard.cli.base import App, connect, examples
from labyard.cli.options import (
    SPAN,
    SPEC,
    STARTUP,
    Everyone,
    Fields,
    NewName,
    Owner,
    Reason,
    ReservationName,
    with_fields,
)
from labyard.cli.output import exit_if_json, report, say, show_facts, show_list, show_value
from labyard.cli.progress import follow
from labyard.cli.prompts import confirm_retry
from labyard.cli.shared_flags import WAITING
from labyard.errors import Refused
from labyard.models import Reservation

app = App("Resources and reservations")
group = app.group("reservations", "List, change and cancel your reservations.")

_WEEKS = "Repeat weekly, for this many weeks."
_CLASS = {
    "group": "Let this group's members use the reservation too.",
    "seats": (
        "For a class: the number of seats. Each seat has the size that you give, and each member "
        "of the group can take one seat."
    ),
}

StartingPoint = Annotated[
    str | None,
    typer.Option(
        "--from",
        help="Each seat starts from a copy of this snapshot. The snapshot is shared with the "
        "group.",
        metavar="ENV@SNAPSHOT",
        autocompletion=completion.sources,
    ),
]


@app.command(
    epilog=examples(
        "reserve paper --gpus 4 --start 'tomorrow 9:00' --duration 2d",
        "reserve class --start 'tue 14:00' --end 16:00 --weeks 12 --group ml101 --seats 30",
    )
)
@with_fields(
    **SPAN,
    weeks=_WEEKS,
    **_CLASS,
    environment="Start this environment of yours when the reservation begins.",
    new_environment="Start a new environment with this name when the reservation begins.",
    **SPEC,
    **STARTUP,
)
def reserve(
    name: NewName,
    fields: Fields,
    source: StartingPoint = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(
            help="Do not book the occurrence on this date. You can repeat this flag.",
            metavar="DATE",
        ),
    ] = None,
) -> None:
    """Reserve resources for a later time, once or every week.

    Environments that you start during that time use the reserved resources.
    """
    client, skipped = connect(), skip or []
    try:
        _show(client.reserve(name, from_=source, skip=skipped, **fields))
    except Refused as refusal:
        if not (taken := refusal.problem.get("skip")):
            raise
        more = " ".join(f"--skip {day}" for day in taken)
        confirm_retry(refusal, "no_room", "Reserve the other weeks?", more)
        _show(client.reserve(name, from_=source, skip=[*skipped, *taken], **fields))


@group.command("list")
def list_reservations(everyone: Everyone = False) -> None:
    """List your own and your groups' reservations, earliest first."""
    show_list(
        connect().reservations(everyone=everyone),
        "No reservation was found. Try: labyard reserve NAME --start 'tomorrow 9:00' --duration 8h",
        "owner name state next weeks machine size",
        next=lambda reservation: reservation.when,
        weeks=lambda reservation: len(reservation.times),
    )


@group.command()
def show(name: ReservationName, owner: Owner = None) -> None:
    """Show a reservation, with every date on which it is booked."""
    _show(connect().reservation(name, owner=owner))


@group.command(
    epilog=examples(
        "reservations change paper --gpus 2", "reservations change class --start 15:00 --end 17:00"
    )
)
@with_fields(**SPAN, weeks=_WEEKS, **_CLASS, **SPEC)
def change(
    name: ReservationName,
    fields: Fields,
    source: StartingPoint = None,
    owner: Owner = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the result, but do not change anything.")
    ] = False,
) -> None:
    """Change a reservation, on all its remaining dates.

    What you leave out does not change. For example, a new start time keeps the same day and the
    same end time.
    """
    client = connect()
    call = client.preview_reservation_change if dry_run else client.change_reservation
    _show(call(name, owner=owner, from_=source, **fields))


@group.command(epilog=examples("reservations skip class 2030-03-05", "reservations skip class tue"))
def skip(
    name: ReservationName,
    date: Annotated[
        str, typer.Argument(help="The date to cancel, such as 2030-03-05 or '5 March'.")
    ],
    owner: Owner = None,
) -> None:
    """Cancel one week of a weekly reservation. The other weeks stay booked."""
    skipped = connect().skip_reservation_week(name, date, owner=owner)
    report(skipped, f"This week is given back: {skipped.when}.")


@group.command(shared=WAITING)
def seat(name: ReservationName, owner: Owner = None) -> None:
    """Take your seat in a class.

    This starts your own environment for the class. You get the same environment, with your files,
    each week.
    """
    client = connect()
    follow(client, client.take_seat(name, owner=owner))


@group.command(shared=())
def cancel(name: ReservationName, owner: Owner = None, reason: Reason = None) -> None:
    """Cancel a reservation. Environments that use it keep running."""
    connect().cancel_reservation(name, owner=owner, reason=reason)
    say(f'Reservation "{name}" is cancelled.')


@group.command()
def feed(
    revoke: Annotated[
        bool, typer.Option("--revoke", help="Disable the current URL, and do not make a new one.")
    ] = False,
) -> None:
    """Print a new URL that shows your reservations in a calendar app. The old URL stops working."""
    client = connect()
    if revoke:
        client.revoke_feed()
    else:
        show_value("url", client.new_feed())


def _show(reservation: Reservation) -> None:
    exit_if_json(reservation)
    owner, team, state = reservation.owner, reservation.group, reservation.state
    facts = {
        "name": reservation.name,
        "for": f"{owner} and @{team}" if team else owner,
        "state": f"{state}. {reservation.detail}" if reservation.detail else state,
        "seats": reservation.seats and f"{reservation.seats}, each of this size",
        "size": reservation.size,
        "from": reservation.starting_point,
        "needs": ", ".join(reservation.needs),
        "starts": reservation.environment,
    }
    show_facts(facts, *(("time", f"{time.when}, on {time.machine}") for time in reservation.times))
