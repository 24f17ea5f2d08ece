"""Deletes environments, brings them back, and manages the trash."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Annotated

import typer

from labyard.cli import completion
from labyard.cli.base import App, connect, examples
from labyard.cli.options import Everyone, Owner, Purge, Reason, Yes
from labyard.cli.output import counted, moment, say, show_if_json, show_list, show_value
from labyard.cli.progress import named, wait_with_progress
from labyard.cli.prompts import confirm
from labyard.cli.shared_flags import JSON, TIMEOUT, WAITING, flags
from labyard.client import Client
from labyard.errors import LabyardError, Refused, ignoring, with_hint
from labyard.models import Deleted, Environment, Reply, Reservation, Trashed
from labyard.sizes import size

app = App("Deleting and undeleting")

_RUNS_SHOWN = 20
_PURGE_HINT = (
    "If a machine runs out of disk space, it deletes disks from the trash sooner: first those of "
    "runs, then the oldest."
)

TrashId = Annotated[
    str | None,
    typer.Option(
        "--id",
        help="If several have the same name, choose the one with this ID. To see the IDs: labyard "
        "trash",
    ),
]
OnMachine = Annotated[
    str | None,
    typer.Option(
        help="Only the disks on this machine.", metavar="NAME", autocompletion=completion.machines
    ),
]
Runs = Annotated[
    bool | None,
    typer.Option(
        "--runs/--no-runs", help="Select only the disks of finished runs, or leave those disks out."
    ),
]
CancelReservations = Annotated[
    bool | None,
    typer.Option(
        "--cancel-reservations/--keep-reservations",
        help="Whether to also cancel the reservations that would start the environment. By "
        "default, you are asked.",
    ),
]


@app.command(
    epilog=examples("delete train", "delete a b --yes --no-wait", "delete old --purge"),
    shared=WAITING,
)
def delete(
    names: Annotated[
        list[str],
        typer.Argument(help="The environments' names.", autocompletion=completion.environments),
    ],
    purge: Purge = False,
    cancel_reservations: CancelReservations = None,
    owner: Owner = None,
    reason: Reason = None,
    yes: Yes = False,
) -> None:
    """Stop environments and move them to the trash. Use labyard undelete to bring them back.

    The trash keeps a disk for 7 days, unless your lab has set another time. If a machine runs out
    of disk space, it deletes disks from the trash sooner: first those of finished runs, and then
    the oldest. You get a notification when that happens.
    """
    client = connect()
    # All are looked up first, so that a mistyped name deletes nothing.
    targets = {
        target.name: target for target in (_find(client, name, owner, purge) for name in names)
    }
    present = [target for target in targets.values() if isinstance(target, Environment)]
    reservations = reservations_starting(client, present)
    for reservation in reservations:
        say(f'{_holding(reservation)}, in order to start "{reservation.environment}".')
    confirm_deletion(", ".join(f'"{name}"' for name in targets), purge, yes)
    if reservations and cancel_reservations is None:
        cancel_reservations = _wants_to_cancel(reservations, yes)
    results: list[Reply] = []
    for trashed in (target for target in targets.values() if isinstance(target, Trashed)):
        client.purge(trashed.name, owner=owner, reason=reason)
        say(f'Environment "{trashed.name}" was in the trash, and is now deleted permanently.')
        results.append(replace(trashed, raw=trashed.raw | {"state": "deleted"}))
    how = {"purge": purge, "cancel_reservations": bool(cancel_reservations)}
    asked = [client.delete(target.name, owner=owner, reason=reason, **how) for target in present]
    for deleted in asked:
        for name in deleted.cancelled_reservations:
            say(f'The reservation "{name}" is cancelled.')
        for name in deleted.kept_reservations:
            _say_reservation_is_kept(name, owner)
    results += [_await_deletion(client, deleted) for deleted in asked]
    show_if_json(results[0] if len(names) == 1 else results)


@app.command(
    epilog=examples("undelete train", "undelete run-12", "undelete train --name old"),
    shared=(TIMEOUT, JSON),
)
def undelete(
    name: Annotated[
        str,
        typer.Argument(
            help="The environment's name, as labyard trash lists it.",
            autocompletion=completion.trashed,
        ),
    ],
    new_name: Annotated[
        str | None,
        typer.Option(
            "--name", help="A new name. You need one if another environment now has the old name."
        ),
    ] = None,
    trash_id: TrashId = None,
    owner: Owner = None,
) -> None:
    """Bring an environment back from the trash.

    It comes back stopped. If several have the same name, you get the one that was deleted last.
    """
    client = connect()
    while True:
        try:
            back = client.undelete(name, owner=owner, new_name=new_name, trash_id=trash_id)
            break
        except Refused as refusal:
            if refusal.code == "name_taken":
                raise with_hint(refusal, "Add --name NEW_NAME for that.") from None
            if refusal.code != "still_stopping":
                raise
            say(f"{refusal} Waiting for that.")
            with ignoring("not_found"):
                client.wait(client.environment(name, owner=owner), timeout=flags.timeout)
    say(
        f'Environment "{back.name}" is back with its files, and is stopped. Next: labyard start '
        f"{named(back)}"
    )
    for reservation in back.reservations:
        say(f'The reservation "{reservation}" will start it again.')
    show_if_json(back)


@app.command(epilog=examples("trash", "trash --runs", "trash --everyone --machine gpu3"))
def trash(
    runs: Runs = None, machine: OnMachine = None, owner: Owner = None, everyone: Everyone = False
) -> None:
    """List deleted environments and the disks of finished runs."""
    has_more = False
    listed = partial(connect().trash, owner=owner, everyone=everyone, machine=machine)
    if flags.json or runs is not None:
        entries = listed(runs=runs)
    else:  # The tasks of an array must not hide the other entries.
        of_runs = listed(runs=True, limit=_RUNS_SHOWN + 1)
        entries, has_more = listed(runs=False) + of_runs[:_RUNS_SHOWN], len(of_runs) > _RUNS_SHOWN
    show_list(
        entries,
        "The trash is empty.",
        f"{'owner' if everyone else ''} name id what machine used deleted until",
        what=lambda entry: "run" if entry.from_run else "environment",
        used=lambda entry: size(entry.used_bytes) if entry.used_bytes else "",
        deleted=lambda entry: "still stopping" if entry.stopping else moment(entry.deleted_at),
        until=lambda entry: moment(entry.purge_at),
    )
    if has_more:
        say(f"Only the newest {_RUNS_SHOWN} disks of runs are shown. Add --runs to see them all.")
    if entries and not flags.json:
        say(f"To bring one back: labyard undelete NAME. {_PURGE_HINT}")


@app.command("purge", epilog=examples("purge train", "purge --all --runs --yes"))
def purge_from_trash(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            help="The names, as labyard trash lists them.", autocompletion=completion.trashed
        ),
    ] = None,
    trash_id: TrashId = None,
    every: Annotated[bool, typer.Option("--all", help="Empty the trash.")] = False,
    runs: Runs = None,
    machine: OnMachine = None,
    owner: Owner = None,
    everyone: Everyone = False,
    reason: Reason = None,
    yes: Yes = False,
) -> None:
    """Permanently delete disks from the trash. If several have the same name, all are deleted."""
    if every == bool(names):
        raise typer.BadParameter("Give the names of the disks to delete, or --all.")
    if names and (everyone or machine or runs is not None):
        raise typer.BadParameter("--everyone, --machine and --runs can be used only with --all.")
    if trash_id and len(names or ()) != 1:
        raise typer.BadParameter("--id needs exactly one name.")
    client = connect()
    if names:
        entries = {
            entry.id: entry for name in names for entry in _in_trash(client, name, owner, trash_id)
        }
        what = ", ".join(
            f'"{entry.name}" (deleted {moment(entry.deleted_at)})' for entry in entries.values()
        )
        confirm_deletion(what, True, yes)
        count = sum(
            client.purge(entry.name, owner=owner, trash_id=entry.id, reason=reason)
            for entry in entries.values()
        )
    else:
        if not yes:
            listed = client.trash(owner=owner, everyone=everyone, machine=machine, runs=runs)
            if listed:
                confirm_deletion(f"{counted(len(listed), 'disk')} in the trash", True, yes)
        count = client.empty_trash(
            owner=owner, everyone=everyone, machine=machine, runs=runs, reason=reason
        )
    say(f"Purged {counted(count, 'disk')} from the trash.")
    if flags.json:
        show_value("purged", count)


def confirm_deletion(what: str, purge: bool, yes: bool) -> None:
    if purge:
        confirm(f"This deletes {what} permanently, with all files. It cannot be undone.", yes)
    else:
        confirm(f"This deletes {what}. The files go to the trash.", yes)


def reservations_starting(client: Client, environments: Sequence[Environment]) -> list[Reservation]:
    """Leave out a cluster's own reservation, which has its member's name and ends with it."""
    are_own = all("share" in environment.rights for environment in environments)
    return [
        reservation
        for reservation in client.reservations(everyone=not are_own)
        for environment in environments
        if (reservation.owner, reservation.environment) == (environment.owner, environment.name)
        if not (environment.cluster and reservation.name == environment.name)
    ]


def offer_to_cancel(
    client: Client, reservations: Sequence[Reservation], owner: str | None, yes: bool
) -> None:
    """Offer to cancel reservations whose environments have just been deleted."""
    for reservation in reservations:
        say(f'{_holding(reservation)}, in order to start "{reservation.environment}".')
        if _wants_to_cancel([reservation], yes):
            client.cancel_reservation(reservation.name, owner=owner)
            say(f'The reservation "{reservation.name}" is cancelled.')
        else:
            _say_reservation_is_kept(reservation.name, owner)


def _holding(reservation: Reservation) -> str:
    when = moment(reservation.start)
    return f'The reservation "{reservation.name}" holds {reservation.size} from {when}'


def _wants_to_cancel(reservations: Sequence[Reservation], yes: bool) -> bool:
    """A cancelled reservation may not be available again, so --yes never cancels one."""
    if yes or not sys.stdin.isatty():
        return False
    names = ", ".join(f'"{reservation.name}"' for reservation in reservations)
    return typer.confirm(f"Also cancel {names}, so that others can book that time?", err=True)


def _say_reservation_is_kept(reservation: str, owner: str | None) -> None:
    command = f"labyard reservations cancel {reservation}" + (f" --owner {owner}" if owner else "")
    say(f'The reservation "{reservation}" still holds its resources. To cancel it: {command}')


def _find(client: Client, name: str, owner: str | None, purge: bool) -> Environment | Trashed:
    """With `purge`, a name that no environment has may be that of one in the trash."""
    try:
        return client.environment(name, owner=owner)
    except Refused as refusal:
        if refusal.code != "not_found" or not (trashed := client.trash(name, owner=owner, limit=1)):
            raise
        if not purge:
            raise with_hint(refusal, "One is in the trash already. See: labyard trash") from None
        return trashed[0]


def _in_trash(client: Client, name: str, owner: str | None, trash_id: str | None) -> list[Trashed]:
    entries = [entry for entry in client.trash(name, owner=owner) if trash_id in (None, entry.id)]
    if not entries:
        what = f'"{name}" with the ID "{trash_id}"' if trash_id else f'"{name}"'
        raise LabyardError(f"The trash has nothing named {what}. See: labyard trash")
    return entries


def _await_deletion(client: Client, asked: Deleted) -> Reply:
    """Say where its files are, and return its last state."""
    now = wait_with_progress(client, asked)
    # One that was still starting may turn out never to have run.
    trashed = client.trash(asked.name, owner=asked.owner, limit=1) if asked.purge_at else []
    if trashed and trashed[0].created_at == asked.created_at:
        say(
            f'Environment "{asked.name}" is in the trash until {moment(trashed[0].purge_at)}. '
            f"{_PURGE_HINT}"
        )
        say(f"To bring it back: labyard undelete {named(asked)}")
    elif not now:
        say(f'Environment "{asked.name}" is deleted.')
    return now or replace(asked, raw=asked.raw | {"state": "deleted"})
