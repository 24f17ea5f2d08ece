"""Commands that take, list, restore, share and delete snapshots."""

from contextlib import suppress
from typing import Annotated

import typer

from labyard.cli import completion, prompts
from labyard.cli.base import App, connect, examples
from labyard.cli.options import EnvironmentName, NewName, Owner, Yes
from labyard.cli.output import moment, report, say, show_list
from labyard.cli.progress import Progress
from labyard.cli.shared_flags import WAITING, flags
from labyard.client import Client
from labyard.errors import Refused
from labyard.models import Snapshot
from labyard.sizes import size

app = App("Environments")
snapshots = app.group("snapshots", "Back up, roll back and share an environment's disk.")

SnapshotName = Annotated[
    str, typer.Argument(help="The snapshot's name.", autocompletion=completion.snapshots)
]
People = Annotated[
    list[str] | None,
    typer.Argument(help="User names, or group names with an @ in front, such as @vision."),
]
WholeLab = Annotated[bool, typer.Option("--lab", help="Share with every member of the lab.")]


@snapshots.command(epilog=examples("snapshots create train works"), shared=WAITING)
def create(environment: EnvironmentName, name: NewName, owner: Owner = None) -> None:
    """Take a snapshot, which is a saved copy of an environment's disk.

    The environment keeps running while the snapshot is taken.
    """
    client = connect()
    taken = client.create_snapshot(environment, name, owner=owner, wait=False)
    if flags.no_wait:
        report(
            taken,
            f'Snapshot "{taken.name}" is being taken. To check: labyard snapshots list '
            f"{environment}",
        )
        return
    taken = _follow(client, taken)
    back = f"labyard snapshots restore {taken.environment} {taken.name}"
    report(taken, f'Snapshot "{taken.name}" is ready. To go back to it: {back}{_of(owner)}')


@snapshots.command("list", epilog=examples("snapshots list train", "snapshots list --shared"))
def list_snapshots(
    environment: Annotated[
        str | None,
        typer.Argument(
            help="The environment's name. Without it, all snapshots that you can use are listed.",
            autocompletion=completion.environments,
        ),
    ] = None,
    owner: Owner = None,
    shared: Annotated[
        bool,
        typer.Option("--shared", help="List only the snapshots that others have shared with you."),
    ] = False,
) -> None:
    """List snapshots, the newest first."""
    if environment and shared:
        raise typer.BadParameter("--shared lists other people's snapshots. Leave out ENVIRONMENT.")
    if owner and not environment:
        raise typer.BadParameter("--owner needs an environment's name.")
    if_none = (
        f"There are no snapshots. Take one: labyard snapshots create {environment or 'ENV'} NAME"
    )
    show_list(
        connect().snapshots(environment, owner=owner, shared=shared),
        "Nobody has shared a snapshot with you." if shared else if_none,
        "name kind taken state size shared_with detail",
        name=lambda snapshot: snapshot.name if environment else snapshot.reference,
        taken=lambda snapshot: snapshot.created_at,
        size=lambda snapshot: None if snapshot.size_bytes is None else size(snapshot.size_bytes),
    )


@snapshots.command(epilog=examples("snapshots restore train works --yes"), shared=WAITING)
def restore(
    environment: EnvironmentName, name: SnapshotName, owner: Owner = None, yes: Yes = False
) -> None:
    """Replace an environment's disk with a snapshot.

    The current files are first saved as a new snapshot. The environment is stopped afterwards.
    Datasets and your lab home (a home folder on the lab's file server) do not change.
    """
    client = connect()
    wanted = client.snapshot(environment, name, owner=owner)
    prompts.confirm(
        f'This stops "{wanted.environment}", and puts its disk back to '
        f"{moment(wanted.created_at)}. Its current files are kept as a new snapshot.",
        yes,
    )
    now = client.restore_snapshot(environment, name, owner=owner, wait=False)
    if flags.no_wait and now.state == "restoring":
        report(
            now,
            f'Environment "{now.environment}" is being restored. Run this command again to wait '
            "for it.",
        )
        return
    try:
        with Progress() as progress:
            now = client.wait_for_snapshot_restore(
                now,
                timeout=flags.timeout,
                on_change=lambda job: progress.show_step(job.environment, job.state, job.detail),
            )
    except KeyboardInterrupt:
        say(f"The restore continues. To cancel it: labyard snapshots cancel {environment}")
        raise
    kept = f' Its former files are in the snapshot "{now.backup}".' if now.backup else ""
    step = f"Start it: labyard start {now.environment}{_of(owner)}"
    report(
        now,
        f'Environment "{now.environment}" is restored to "{now.snapshot}", and stopped.{kept} '
        f"{step}",
    )


@snapshots.command()
def cancel(environment: EnvironmentName, owner: Owner = None) -> None:
    """Cancel a restore that has not finished. The disk stays as it was."""
    cancelled = connect().cancel_snapshot_restore(environment, owner=owner)
    report(
        cancelled,
        f'The restore is cancelled. Environment "{cancelled.environment}" has the files it had.',
    )


@snapshots.command(shared=())
def delete(
    environment: EnvironmentName,
    name: SnapshotName,
    owner: Owner = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", hidden=True)] = False,
) -> None:
    """Delete a snapshot permanently. Environments that were made from it keep their files."""
    connect().delete_snapshot(environment, name, owner=owner)
    say("The snapshot is deleted.")


@snapshots.command(
    epilog=examples("snapshots share train works bob @vision", "snapshots share course week1 --lab")
)
def share(
    environment: EnvironmentName, name: SnapshotName, people: People = None, lab: WholeLab = False
) -> None:
    """Let other people create environments from a snapshot.

    They can read all its files, except keys and tokens in the usual places, such as ~/.ssh. A
    password in any other file is shared too. Your lab home (a home folder on the lab's file server)
    is never part of a snapshot.
    """
    if not (people or lab):
        raise typer.BadParameter("Name people or @groups, or add --lab.")
    shared = connect().share_snapshot(environment, name, audience(people, lab))
    report(
        shared,
        f"{_describe_shares(shared)} They can read all its files, except keys and tokens in the "
        f"usual places. They use: labyard create NAME --from {shared.owner}/{shared.reference}",
    )


@snapshots.command(epilog=examples("snapshots unshare train works bob"))
def unshare(
    environment: EnvironmentName,
    name: SnapshotName,
    people: People = None,
    lab: WholeLab = False,
    owner: Owner = None,
) -> None:
    """Stop sharing a snapshot with some people, or with everyone.

    They keep the environments that they have already created from it.
    """
    rest = connect().unshare_snapshot(environment, name, audience(people, lab), owner=owner)
    report(rest, _describe_shares(rest))


def wait_for_copy(client: Client, source: str) -> None:
    """Wait until `--from ENV` has its snapshot, so that later changes to ENV cannot get into it."""
    name = source.strip().rpartition("/")[2].strip()
    # A shared environment's credential may not list snapshots, and an old one may have gone.
    with suppress(Refused):
        for snapshot in client.snapshots(name) if "@" not in name else ():
            if (snapshot.kind, snapshot.state) == ("temporary", "taking"):
                _follow(client, snapshot)
                return


def _follow(client: Client, snapshot: Snapshot) -> Snapshot:
    with Progress() as progress:
        return client.wait_for_snapshot(
            snapshot,
            timeout=flags.timeout,
            on_change=lambda job: progress.show_step(job.name, job.state, job.detail),
        )


def audience(people: list[str] | None, lab: bool) -> list[str]:
    return [*(people or ()), *(["*"] if lab else ())]


def describe_audience(words: list[str]) -> str:
    return ", ".join("the whole lab" if word == "*" else word for word in words) or "nobody"


def _describe_shares(snapshot: Snapshot) -> str:
    return f'Snapshot "{snapshot.name}" is shared with {describe_audience(snapshot.shared_with)}.'


def _of(owner: str | None) -> str:
    return f" --owner {owner}" if owner else ""
