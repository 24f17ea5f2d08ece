from dataclasses import replace
from typing import Annotated

import typer

from labyard.cli import completion, piped_input
from labyard.cli.following import queue_flag_named
from labyard.cli.help import examples
from labyard.cli.options import (
    SPAN,
    SPEC,
    ZONE,
    Everyone,
    Fields,
    NewName,
    NoWait,
    Owner,
    Purge,
    Queue,
    Reason,
    Timeout,
    Yes,
    with_fields,
)
from labyard.cli.output import Json, moment, say, show_json, show_list, show_table, tell
from labyard.cli.progress import Progress
from labyard.cli.trash import confirm_deletion, offer_to_cancel, reservations_starting
from labyard.client import Client
from labyard.folders import present_folder
from labyard.models import Cluster, Reservation

app = typer.Typer(
    help="Environments that start together, on a private network.", no_args_is_help=True
)

Name = Annotated[
    str, typer.Argument(help="The cluster's name.", autocompletion=completion.clusters)
]
Command = Annotated[
    list[str] | None, typer.Argument(help="After --, what each new member runs and ends with.")
]

_PRIORITY = {"priority": "In the queue: from -100, up to what your quota allows."}
_WHEN = {**SPAN, "start": "Book it for then, such as 'tomorrow 9:00'.", **_PRIORITY}
_OF_A_MEMBER = {name: words for name, words in SPEC.items() if name != "kind"}


@app.command(
    epilog=examples(
        "cluster create sim --size 4 --cpus 8 --memory 16G",
        "cluster create train --size 2 --gpus 4 --spread --queue",
        "cluster create night --size 8 --cpus 16 --start 22:00 --duration 10h",
        "cluster create train --size 2 --gpus 4 -- torchrun train.py",
    )
)
@with_fields(
    **_OF_A_MEMBER, **_WHEN, keep_alive="Stop it after so long without `cluster keep-alive`."
)
def create(
    name: NewName,
    fields: Fields,
    size: Annotated[int, typer.Option(help="How many members.", metavar="NUMBER")],
    command: Command = None,
    spread: Annotated[
        bool, typer.Option("--spread", help="Over as many machines as have room, not as few.")
    ] = False,
    same_cpu_level: Annotated[
        bool, typer.Option("--same-cpu-level", help="All on machines of one x86-64 level.")
    ] = False,
    queue: Queue = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Ask for a cluster, and wait until all of it runs. The spec is that of each member."""
    fields |= {"layout": "spread" if spread else "packed", "same_cpu_level": same_cpu_level}
    with Client() as client, queue_flag_named():
        asked = client.create_cluster(name, size, queue=queue, **fields, **_carrying(command))
        say(f"Each member of {asked.name} gets {asked.spec.size}.")
        _follow(client, asked, no_wait or bool(command), timeout, as_json)
    if command:
        _say_how_to_follow(asked.members[0].name)


@app.command("list")
def list_them(everyone: Everyone = False, as_json: Json = False) -> None:
    """List your clusters."""
    with Client() as client:
        found = client.clusters(everyone=everyone)
    show_list(
        found,
        as_json,
        "There are none. Ask for one: labyard cluster create NAME --size 2",
        owner=lambda one: one.owner,
        name=lambda one: one.name,
        state=lambda one: f"{one.state}, borrowed" if one.borrowed else one.state,
        members=lambda one: one.size,
        machines=lambda one: ",".join(sorted({x.machine for x in one.members if x.machine})),
    )


@app.command()
def show(name: Name, owner: Owner = None, as_json: Json = False) -> None:
    """Show a cluster and its members."""
    with Client() as client:
        _show(client.cluster(name, owner=owner), as_json)


@app.command()
def wait(name: Name, owner: Owner = None, timeout: Timeout = None, as_json: Json = False) -> None:
    """Wait until its members have started, stopped or gone."""
    with Client() as client:
        _follow(client, client.cluster(name, owner=owner), False, timeout, as_json)


@app.command()
def stop(
    name: Name,
    owner: Owner = None,
    reason: Reason = None,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Stop all its members. Their files are kept."""
    with Client() as client:
        asked = client.stop_cluster(name, owner=owner, reason=reason)
        _follow(client, asked, no_wait, timeout, as_json)


@app.command(
    epilog=examples("cluster start sim --queue", "cluster start sim --start 22:00 --end 6:00")
)
@with_fields(**_WHEN)
def start(
    name: Name,
    fields: Fields,
    owner: Owner = None,
    queue: Queue = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Start the members that do not run, all or none."""
    with Client() as client, queue_flag_named():
        asked = client.start_cluster(name, owner=owner, queue=queue, **fields)
        _follow(client, asked, no_wait, timeout, as_json)


@app.command(epilog=examples("cluster extend sim --duration 8h"))
@with_fields(duration="This much more, such as 8h.", until="Such as 'fri 18:00'.", **ZONE)
def extend(name: Name, fields: Fields, owner: Owner = None, as_json: Json = False) -> None:
    """Lengthen the guarantee of all its members, or of none."""
    with Client() as client:
        extended = client.extend_cluster(name, owner=owner, **fields)
    tell(extended, as_json, f"{extended.name} is {_guarantee(extended)}.")


@app.command("keep-alive")
def keep_alive(name: Name, as_json: Json = False) -> None:
    """Say that a cluster that was made with --keep-alive is still wanted."""
    with Client() as client:
        kept = client.keep_cluster_alive(name)
    tell(kept, as_json, f"{kept.name} is kept for another {kept.keep_alive_seconds} s.")


@app.command(epilog=examples("cluster grow sim --by 2", "cluster grow sim --cpus 1 --memory 200G"))
@with_fields(**_OF_A_MEMBER, duration="Their guarantee, if not that of the rest.", **_PRIORITY)
def grow(
    name: Name,
    fields: Fields,
    command: Command = None,
    by: Annotated[int, typer.Option(help="How many more.", metavar="NUMBER")] = 1,
    queue: Queue = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Add members while the rest run on. They may have a spec of their own."""
    with Client() as client, queue_flag_named():
        asked = client.grow_cluster(name, by, queue=queue, **fields, **_carrying(command))
        _follow(client, asked, no_wait or bool(command), timeout, as_json)
    if command:
        _say_how_to_follow(asked.added[0])


@app.command(epilog=examples("cluster shrink sim --by 2", "cluster shrink sim sim-1 sim-3 --yes"))
def shrink(
    name: Name,
    members: Annotated[list[str] | None, typer.Argument(help="Those that go.")] = None,
    by: Annotated[
        int | None, typer.Option(help="In place of names: how many go.", metavar="NUMBER")
    ] = None,
    purge: Purge = False,
    owner: Owner = None,
    reason: Reason = None,
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Move some members to the trash, while the rest run on."""
    if bool(members) == (by is not None):
        raise typer.BadParameter("Name the members that go, or give --by.")
    with Client() as client:
        cluster = client.cluster(name, owner=owner)
        name, reservations = cluster.name, reservations_starting(client, cluster.members)
        what = ", ".join(members) if members else f"{by} of the members of {name}"
        confirm_deletion(what, purge, yes)
        asked = client.shrink_cluster(
            name, by, members=members or None, owner=owner, reason=reason, purge=purge
        )
        _offer_to_cancel(client, reservations, asked, owner, yes)
        if not no_wait:  # Not for members that wait for room.
            asked = replace(asked, members=[x for x in asked.members if x.state == "deleting"])
        _follow(client, asked, no_wait, timeout, as_json)


@app.command(epilog=examples("cluster delete sim --yes"))
def delete(
    name: Name,
    purge: Purge = False,
    owner: Owner = None,
    reason: Reason = None,
    yes: Yes = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Delete a cluster. Each member goes to the trash, and can be undeleted by itself."""
    with Client() as client:
        cluster = client.cluster(name, owner=owner)
        name, reservations = cluster.name, reservations_starting(client, cluster.members)
        confirm_deletion(f"all members of {name}", purge, yes)
        asked = client.delete_cluster(name, owner=owner, reason=reason, purge=purge)
        _offer_to_cancel(client, reservations, asked, owner, yes)
        _follow(client, asked, no_wait, timeout, as_json)
    if not purge:
        say("The disks of members that have run are in the trash. See: labyard trash")


def _carrying(command: list[str] | None) -> Fields:
    if not command:
        return {}
    piped_input.refuse_it("A cluster's command cannot be given standard input. Use a file instead.")
    return {"command": command, "usual_folder": present_folder()}


def _say_how_to_follow(member: str) -> None:
    say(f"Each member's command is a run. To follow one: labyard runs logs --follow {member}")


def _offer_to_cancel(
    client: Client, before: list[Reservation], asked: Cluster, owner: str | None, yes: bool
) -> None:
    going = {member.name for member in asked.members if member.state == "deleting"}
    offer_to_cancel(client, [x for x in before if x.environment in going], owner, yes)


def _follow(
    client: Client, asked: Cluster, no_wait: bool, timeout: float | None, as_json: bool
) -> None:
    if no_wait:
        _show(asked, as_json)
        return
    try:
        with Progress() as progress:
            now = client.wait_for_cluster(asked, timeout=timeout, on_change=progress)
    except KeyboardInterrupt:
        say(f"The lab goes on with it. To look: labyard cluster show {asked.name}")
        raise
    if now is None:
        gone = replace(asked, raw=asked.raw | {"state": "deleted"})
        tell(gone, as_json, f"{asked.name} is deleted.")
        return
    _show(now, as_json)
    if first := next((x for x in now.members if x.state == "running" and x.ssh), None):
        say(f"Get in with: labyard ssh {first.name}")


def _show(one: Cluster, as_json: bool) -> None:
    if as_json:
        show_json(one)
        return
    facts = {
        "name": one.name,
        "owner": one.owner,
        "state": f"{one.state}: {one.detail}" if one.detail else one.state,
        "layout": one.layout,
        "CPU level": one.cpu_level,
        "room": _guarantee(one),
    }
    show_table((label, fact) for label, fact in facts.items() if fact)
    print()
    rows = [(x.name, x.state, x.machine or "", x.address, x.size) for x in one.members]
    show_table([("MEMBER", "STATE", "MACHINE", "ADDRESS", "SIZE"), *rows])


def _guarantee(one: Cluster) -> str:
    if one.borrowed:
        return "borrowed, at least in part"
    return f"guaranteed until {moment(one.guaranteed_until)}" if one.guaranteed_until else ""
