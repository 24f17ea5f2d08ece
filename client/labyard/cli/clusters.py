"""`labyard cluster`."""

from dataclasses import replace
from typing import Annotated

import typer

from labyard.calls.runs import current_folder
from labyard.cli import completion, run_input
from labyard.cli.base import App, connect, examples
from labyard.cli.options import (
    EXTENSION,
    PRIORITY,
    SPAN,
    STARTUP,
    Everyone,
    Fields,
    NewName,
    Owner,
    Purge,
    Queue,
    Reason,
    Yes,
    spec_without,
    with_fields,
)
from labyard.cli.output import moment, report, say, show_facts, show_if_json, show_list
from labyard.cli.progress import Progress
from labyard.cli.shared_flags import JSON, TIMEOUT, WAITING, flags
from labyard.cli.trash import confirm_deletion, offer_to_cancel, reservations_starting
from labyard.client import Client
from labyard.models import Cluster, Reservation

app = App("Runs and clusters")
group = app.group(
    "cluster", "Manage clusters, which are environments that start together on a private network."
)

Name = Annotated[
    str, typer.Argument(help="The cluster's name.", autocompletion=completion.clusters)
]
Command = Annotated[
    list[str] | None,
    typer.Argument(
        help="A command, written after --. Each new member runs it, and stops when it exits."
    ),
]

_WHEN = {
    **SPAN,
    "start": "Reserve the cluster, and start it at this time, such as 'tomorrow 9:00'.",
    **PRIORITY,
}
_MEMBER_SPEC = spec_without("kind") | STARTUP


@group.command(
    epilog=examples(
        "cluster create sim --size 4 --cpus 8 --memory 16G",
        "cluster create train --size 2 --gpus 4 --spread --queue",
        "cluster create night --size 8 --cpus 16 --start 22:00 --duration 10h",
        "cluster create train --size 2 --gpus 4 -- torchrun train.py",
    ),
    shared=WAITING,
)
@with_fields(
    **_MEMBER_SPEC,
    **_WHEN,
    keep_alive="Stop the cluster if you do not run `labyard cluster keep-alive` for this long.",
)
def create(
    name: NewName,
    fields: Fields,
    size: Annotated[int, typer.Option(help="The number of members.", metavar="NUMBER")],
    command: Command = None,
    spread: Annotated[
        bool,
        typer.Option(
            "--spread",
            help="Spread the members over as many machines as possible. By default, as few "
            "machines as possible are used.",
        ),
    ] = False,
    same_cpu_level: Annotated[
        bool,
        typer.Option(
            "--same-cpu-level",
            help="Use only machines whose CPUs have the same x86-64 feature level.",
        ),
    ] = False,
    queue: Queue = False,
) -> None:
    """Create a cluster, and wait until it is running.

    A cluster is a set of environments, called members, that start together on a private network.
    The flags under Spec say what each member gets.
    """
    fields |= {"layout": "spread" if spread else "packed", "same_cpu_level": same_cpu_level}
    client = connect()
    asked = client.create_cluster(name, size, queue=queue, **fields, **_command_fields(command))
    say(f'Each member of "{asked.name}" gets {asked.spec.size}.')
    _follow(client, asked, has_command=bool(command))
    if command:
        _say_how_to_follow(asked.members[0].name)


@group.command("list")
def list_clusters(everyone: Everyone = False) -> None:
    """List your clusters."""
    show_list(
        connect().clusters(everyone=everyone),
        "There are no clusters. Create one: labyard cluster create NAME --size 2",
        "owner name state members machines",
        state=lambda cluster: f"{cluster.state}, borrowed" if cluster.borrowed else cluster.state,
        members=lambda cluster: cluster.size,
        machines=lambda cluster: ",".join(
            sorted({member.machine for member in cluster.members if member.machine})
        ),
    )


@group.command()
def show(name: Name, owner: Owner = None) -> None:
    """Show a cluster and its members."""
    _show(connect().cluster(name, owner=owner))


@group.command(shared=(TIMEOUT, JSON))
def wait(name: Name, owner: Owner = None) -> None:
    """Wait until a cluster's members have started, stopped or been deleted."""
    client = connect()
    _follow(client, client.cluster(name, owner=owner))


@group.command(shared=WAITING)
def stop(name: Name, owner: Owner = None, reason: Reason = None) -> None:
    """Stop all members of a cluster. Their files are kept."""
    client = connect()
    asked = client.stop_cluster(name, owner=owner, reason=reason)
    _follow(client, asked)


@group.command(
    epilog=examples("cluster start sim --queue", "cluster start sim --start 22:00 --end 6:00"),
    shared=WAITING,
)
@with_fields(
    **_WHEN,
    image="Use this image instead. This works only if the first start failed, for example because "
    "the image's name was mistyped.",
)
def start(name: Name, fields: Fields, owner: Owner = None, queue: Queue = False) -> None:
    """Start all stopped members of a cluster together."""
    client = connect()
    asked = client.start_cluster(name, owner=owner, queue=queue, **fields)
    _follow(client, asked)


@group.command(epilog=examples("cluster extend sim --duration 8h"))
@with_fields(**EXTENSION)
def extend(name: Name, fields: Fields, owner: Owner = None) -> None:
    """Extend the guarantee of all members of a cluster."""
    extended = connect().extend_cluster(name, owner=owner, **fields)
    running = [member for member in extended.members if member.guarantee]
    first = min(running, key=lambda member: member.guaranteed_until or extended.created_at)
    report(extended, f"{extended.name}: {first.guarantee}")


@group.command("keep-alive")
def keep_alive(name: Name) -> None:
    """Reset the timer of a cluster that was created with --keep-alive, so that it keeps running."""
    kept = connect().keep_cluster_alive(name)
    report(kept, f'Cluster "{kept.name}" is kept for another {kept.keep_alive_seconds} s.')


@group.command(
    epilog=examples("cluster grow sim --by 2", "cluster grow sim --cpus 1 --memory 200G"),
    shared=WAITING,
)
@with_fields(
    **_MEMBER_SPEC,
    duration="How long the new members are guaranteed. Default: as long as the other members.",
    **PRIORITY,
)
def grow(
    name: Name,
    fields: Fields,
    command: Command = None,
    by: Annotated[int, typer.Option(help="The number of members to add.", metavar="NUMBER")] = 1,
    queue: Queue = False,
) -> None:
    """Add members to a running cluster. The new members can have a different size."""
    client = connect()
    asked = client.grow_cluster(name, by, queue=queue, **fields, **_command_fields(command))
    _follow(client, asked, has_command=bool(command))
    if command:
        _say_how_to_follow(asked.added[0])


@group.command(
    epilog=examples("cluster shrink sim --by 2", "cluster shrink sim sim-1 sim-3 --yes"),
    shared=WAITING,
)
def shrink(
    name: Name,
    members: Annotated[
        list[str] | None, typer.Argument(help="The names of the members to remove.")
    ] = None,
    by: Annotated[
        int | None,
        typer.Option(
            help="The number of members to remove, if you do not give their names.",
            metavar="NUMBER",
        ),
    ] = None,
    purge: Purge = False,
    owner: Owner = None,
    reason: Reason = None,
    yes: Yes = False,
) -> None:
    """Move some members of a cluster to the trash. The others keep running."""
    if bool(members) == (by is not None):
        raise typer.BadParameter("Name the members to remove, or give --by.")
    client = connect()
    cluster = client.cluster(name, owner=owner)
    name, reservations = cluster.name, reservations_starting(client, cluster.members)
    named = ", ".join(f'"{member}"' for member in members or ())
    what = named or f'{by} of the members of "{name}"'
    confirm_deletion(what, purge, yes)
    asked = client.shrink_cluster(
        name, by, members=members or None, owner=owner, reason=reason, purge=purge
    )
    _offer_to_cancel(client, reservations, asked, owner, yes)
    if not flags.no_wait:  # Do not wait for queued members.
        leaving = [member for member in asked.members if member.state == "deleting"]
        asked = replace(asked, members=leaving)
    _follow(client, asked)


@group.command(epilog=examples("cluster delete sim --yes"), shared=WAITING)
def delete(
    name: Name, purge: Purge = False, owner: Owner = None, reason: Reason = None, yes: Yes = False
) -> None:
    """Delete a cluster. Its members go to the trash, from where you can undelete each one."""
    client = connect()
    cluster = client.cluster(name, owner=owner)
    name, reservations = cluster.name, reservations_starting(client, cluster.members)
    confirm_deletion(f'all members of "{name}"', purge, yes)
    asked = client.delete_cluster(name, owner=owner, reason=reason, purge=purge)
    _offer_to_cancel(client, reservations, asked, owner, yes)
    _follow(client, asked)
    if not purge:
        say("The disks of members that have run are in the trash. See: labyard trash")


def _command_fields(command: list[str] | None) -> Fields:
    if not command:
        return {}
    run_input.reject_input(
        "A cluster's command cannot be given standard input. Use a file instead."
    )
    return {"command": command, "usual_folder": current_folder()}


def _say_how_to_follow(member: str) -> None:
    say(f"Each member's command is a run. To follow one: labyard runs logs --follow {member}")


def _offer_to_cancel(
    client: Client, before: list[Reservation], asked: Cluster, owner: str | None, yes: bool
) -> None:
    going = {member.name for member in asked.members if member.state == "deleting"}
    affected = [reservation for reservation in before if reservation.environment in going]
    offer_to_cancel(client, affected, owner, yes)


def _follow(client: Client, asked: Cluster, has_command: bool = False) -> None:
    if has_command or flags.no_wait:
        _show(asked)
        return
    try:
        with Progress() as progress:
            now = client.wait_for_cluster(asked, timeout=flags.timeout, on_change=progress)
    except KeyboardInterrupt:
        say(f"The lab continues with the request. To check: labyard cluster show {asked.name}")
        raise
    if now is None:
        gone = replace(asked, raw=asked.raw | {"state": "deleted"})
        report(gone, f'Cluster "{asked.name}" is deleted.')
        return
    _show(now)
    if reachable := [member for member in now.members if member.state == "running" and member.ssh]:
        say(f"To connect: labyard ssh {reachable[0].name}")


def _show(cluster: Cluster) -> None:
    if show_if_json(cluster):
        return
    facts = {
        "name": cluster.name,
        "owner": cluster.owner,
        "state": f"{cluster.state}: {cluster.detail}" if cluster.detail else cluster.state,
        "layout": cluster.layout,
        "CPU level": cluster.cpu_level,
        "guarantee": _guarantee(cluster),
    }
    show_facts(facts)
    print()
    show_list(cluster.members, "It has no members.", "name state machine address size")


def _guarantee(cluster: Cluster) -> str:
    if cluster.borrowed:
        return "borrowed, at least in part"
    until = cluster.guaranteed_until
    return f"guaranteed until {moment(until)}" if until else ""
