"""Admin commands for a lab that was restored from a backup."""

import json
from typing import Annotated

import typer

from labyard.cli import prompts
from labyard.cli.base import App, connect, examples
from labyard.cli.options import Purge, Yes
from labyard.cli.output import (
    counted,
    exit_if_json,
    moment,
    say,
    show_if_json,
    show_list,
    show_table,
)
from labyard.cli.shared_flags import flags
from labyard.cli.trash import confirm_deletion
from labyard.errors import LabyardError, Refused
from labyard.models import RestoredAccess

app = App("After a restore")


@app.command(epilog=examples("admin restored", "admin restored --accept"))
def restored(
    accept: Annotated[
        bool,
        typer.Option(
            "--accept",
            help="Accept the restore, so that environments can start and stop on the machines "
            "again.",
        ),
    ] = False,
) -> None:
    """After restoring a backup of the lab, show how the machines differ from that backup.

    Nothing changes on a machine until you accept the restore with --accept.
    """
    client = connect()
    review = client.accept_restore() if accept else client.review_restore()
    exit_if_json(review)
    if not (review.backed_up_at or review.reported or review.unheard):
        say("Nothing is on hold.")
        _say_access_status(review.access)
        return
    if review.backed_up_at:
        say(f"The backup is of {moment(review.backed_up_at)}.")
    show_list(
        review.differences,
        "No difference is known.",
        "machine environment difference",
        difference=lambda difference: difference.text,
    )
    if review.unheard:
        say(f"These machines have not reported, and stay on hold: {', '.join(review.unheard)}.")
    _say_access_status(review.access)
    if not accept:
        say("To accept these differences: labyard admin restored --accept")
    elif any(difference.kind == "unknown" for difference in review.differences):
        say(
            "The restore is accepted. To give the stray disks back to their owners: labyard admin "
            "adopt --all"
        )
    else:
        say("Accepted.")


def _say_access_status(access: RestoredAccess) -> None:
    if access.recorded_at:
        say("Blocks, passwords and dataset rights come from the access record, not the backup.")
    if access.is_confirmed:
        return
    if access.recorded_at:
        say("People can sign in again once more than half of the machines have been accepted.")
    else:
        say(
            "No access record was found, so Labyard cannot know what was revoked after the backup. "
            "People cannot sign in, and no dataset is newly mounted. If you revoked a machine's "
            "credential since the backup, revoke it again before you accept."
        )
    say("If no further machine will report: labyard admin confirm-access")


@app.command()
def confirm_access(yes: Yes = False) -> None:
    """Allow people to sign in again after a backup of the lab was restored.

    You need this only if no machine had a record of who was blocked, and whose password had
    changed, since the backup.
    """
    client = connect()
    if client.review_restore().access.is_confirmed:
        say("Access is open already.")
        links = {}
    else:
        prompts.confirm(
            "This lets people in with the rights that the lab has now. First repeat what was "
            "done after the backup: block people, narrow datasets and remove lending "
            "templates.",
            yes,
        )
        links = client.confirm_access()
        say("People can sign in again.")
    if flags.json:
        print(json.dumps({"links": links}))
    elif links:
        say("These people have lost their passwords. Send each a link. It works once, for a day:")
        show_table([("NAME", "LINK"), *links.items()])


@app.command()
def strays() -> None:
    """List stray disks, which are on a machine but not in the portal's database."""
    show_list(
        connect().strays(),
        "There are no strays.",
        "disk machine was state size",
        was=lambda stray: stray.name and f"{stray.owner}/{stray.name}",
        state=lambda stray: "running" if stray.running else "stopped",
    )


@app.command(epilog=examples("admin adopt --all", "admin adopt DISK --person ada --name old"))
def adopt(
    disk: Annotated[
        str | None, typer.Argument(help="The disk's ID, as labyard admin strays lists it.")
    ] = None,
    every: Annotated[
        bool,
        typer.Option("--all", help="Adopt all stray disks, and give each to its former owner."),
    ] = False,
    person: Annotated[str | None, typer.Option(help="The new owner.")] = None,
    name: Annotated[str | None, typer.Option(help="A new name for the environment.")] = None,
) -> None:
    """Turn a stray disk into an environment again. If it is running, it keeps running."""
    if every == bool(disk) or (every and (person or name)):
        raise typer.BadParameter("Give one disk, or --all alone.")
    adopted, left = [], 0
    client = connect()
    for disk_id in [disk] if disk else [stray.disk for stray in client.strays()]:
        try:
            adopted.append(made := client.adopt(disk_id, person, name))
            say(f'Environment "{made.owner}/{made.name}" is back, on "{made.machine}".')
        except Refused as refusal:
            if disk:
                raise
            say(f"{disk_id}: {refusal}")
            left += 1
    show_if_json(adopted)
    if left:
        raise LabyardError(f"{left} could not be adopted. See: labyard admin strays")


@app.command(epilog=examples("admin discard DISK", "admin discard --all"), shared=())
def discard(
    disk: Annotated[
        str | None, typer.Argument(help="The disk's ID, as labyard admin strays lists it.")
    ] = None,
    every: Annotated[
        bool,
        typer.Option(
            "--all", help="Discard all stray disks that are not running and whose owner is known."
        ),
    ] = False,
    purge: Purge = False,
    yes: Yes = False,
) -> None:
    """Move a stray disk to its owner's trash, or to your trash if the owner is unknown."""
    if every == bool(disk):
        raise typer.BadParameter("Give one disk, or --all.")
    client = connect()
    strays = [
        stray
        for stray in client.strays()
        if stray.disk == disk or (every and stray.name and not stray.running)
    ]
    # A disk without metadata has no owner, so it cannot go to a trash.
    is_permanent = purge or any(not stray.name for stray in strays)
    confirm_deletion(disk or counted(len(strays), "stray"), is_permanent, yes)
    for key in [disk] if disk else [stray.disk for stray in strays]:
        client.discard_stray(key, purge=purge)
    say(
        "It is being deleted."
        if is_permanent
        else "Moved to the trash. See: labyard trash --everyone"
    )
