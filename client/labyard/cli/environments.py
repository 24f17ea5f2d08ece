import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from labyard.cli.options import SIZE, SPEC, ZONE, Everyone, Fields, Owner, with_fields
from labyard.cli.output import Json, card_in_words, moment, say, show_json, show_table, size
from labyard.client import Client
from labyard.errors import LabyardError, Refused
from labyard.models import Environment, Usage

app = typer.Typer()

NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once it has been asked for.")]
Queue = Annotated[bool, typer.Option("--queue", help="Wait in the queue if there is no room now.")]

_OF_A_START = {
    "duration": "The guarantee, such as 8h. Without it, it is renewed while there is work.",
    "priority": "In the queue: from -100, up to what your quota allows.",
}


@app.command()
@with_fields(**SPEC, **_OF_A_START)
def create(
    name: str, fields: Fields, queue: Queue = False, no_wait: NoWait = False, as_json: Json = False
) -> None:
    """Ask for an environment, and wait until it runs."""
    with Client() as client, _with_the_flag_named():
        asked = client.create(name, queue=queue, **fields)
        say(f"{asked.name} gets {asked.size}. {asked.placement}".strip())
        if asked.gpu_share:
            say("Its card is shared by trust: keep to your share of its memory.")
        _follow(client, asked, no_wait, as_json)


@app.command("list")
def list_them(
    everyone: Everyone = False,
    as_json: Json = False,
) -> None:
    """List your environments."""
    with Client() as client:
        found = client.environments(everyone=everyone)
    if as_json:
        show_json(found)
    elif not found:
        say("There are none. Ask for one: labyard create NAME --cpus 2 --memory 4G")
    else:
        rows = [("OWNER", "NAME", "STATE", "MACHINE", "CPUS", "MEMORY")] + [
            (e.owner, e.name, _state(e), e.machine or "", f"{e.cpus:g}", size(e.memory_bytes))
            for e in found
        ]
        show_table(row if everyone else row[1:] for row in rows)


@app.command()
def show(name: str, owner: Owner = None, as_json: Json = False) -> None:
    """Show an environment's state, size and ssh line."""
    with Client() as client:
        one = client.environment(name, owner=owner)
    if as_json:
        show_json(one)
        return
    facts = {
        "name": one.name,
        "owner": one.owner,
        "state": f"{one.state}: {one.detail}" if one.detail else one.state,
        "size": one.size,
        "needs": ", ".join(one.needs),
        "image": one.image or "the lab's own",
        "machine": one.machine and f"{one.machine}. {one.placement}",
        "guarantee": one.guarantee,
        "shared with": "; ".join(f"{s.person} until {moment(s.until)}" for s in one.shares),
        "in use": one.usage and _amounts(one.usage),
        "cards": "; ".join(map(card_in_words, one.cards)),
        "home": {"lab": "the lab's", "own": "on its disk"}.get(one.home or ""),
        "datasets": ", ".join(
            d["name"] + " (writable)" * d["writable"] for d in one.datasets if not d["problem"]
        ),
        "ssh": one.ssh and one.ssh.command,
    }
    rows = [*facts.items(), *(("notice", notice) for notice in one.notices)]
    show_table((label, fact) for label, fact in rows if fact)


@app.command()
def boot_log(name: str, owner: Owner = None) -> None:
    """Show the end of what a VM's console has shown."""
    with Client() as client:
        if text := client.boot_log(name, owner=owner):
            print(text.rstrip("\n"))
        else:
            say("It has none. Only a VM that has begun to boot has a boot log.")


@app.command()
def stop(name: str, owner: Owner = None, no_wait: NoWait = False, as_json: Json = False) -> None:
    """Stop an environment. Its files are kept, and its room is given back."""
    with Client() as client:
        _follow(client, client.stop(name, owner=owner), no_wait, as_json)


@app.command()
@with_fields(**SIZE, **_OF_A_START)
def start(
    name: str,
    fields: Fields,
    owner: Owner = None,
    queue: Queue = False,
    no_wait: NoWait = False,
    as_json: Json = False,
) -> None:
    """Start a stopped environment, with its files. A size that you give stays its size."""
    with Client() as client, _with_the_flag_named():
        _follow(client, client.start(name, owner=owner, queue=queue, **fields), no_wait, as_json)


@app.command()
@with_fields(duration="This much more, such as 8h.", until="Such as 'fri 18:00'.", **ZONE)
def extend(name: str, fields: Fields, owner: Owner = None, as_json: Json = False) -> None:
    """Lengthen an environment's guarantee: by a day, or as much of that as there is."""
    with Client() as client:
        extended = client.extend(name, owner=owner, **fields)
    if as_json:
        show_json(extended)
    else:
        say(f"{extended.name}: {extended.guarantee}")


@app.command()
def delete(
    name: str,
    owner: Owner = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
    no_wait: NoWait = False,
) -> None:
    """Delete an environment and all its files."""
    with Client() as client:
        name = client.environment(name, owner=owner).name
        if not yes:
            if not sys.stdin.isatty():
                raise LabyardError(f"This deletes all the files of {name}. Add --yes to do that.")
            typer.confirm(f"Delete {name} and all its files for good?", abort=True, err=True)
        if _follow(client, client.delete(name, owner=owner), no_wait, False) is None:
            say(f"{name} is deleted.")


def _follow(client: Client, asked: Environment, no_wait: bool, as_json: bool) -> Environment | None:
    if no_wait:
        _say_state(asked)
    elif asked.state == "waiting":
        say(f"It goes on waiting if you press Ctrl-C. To give up: labyard stop {asked.name}")
    now = asked if no_wait else client.wait(asked, on_change=_say_state)
    if now and now.state == "running":
        say(now.guarantee)
    if now and as_json:
        show_json(now)
    elif now and now.state == "running" and now.ssh:
        print(now.ssh.command)
    if now and now.state == "running" and now.ssh and not client.ssh_keys():
        say("An SSH key gets you in without a password: labyard keys add")
    return now


def _say_state(environment: Environment) -> None:
    if environment.state != "failed":  # That ends the command, with its reason.
        say(f"{environment.name}: {environment.state}. {environment.detail}".strip())


@contextmanager
def _with_the_flag_named() -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        if refusal.problem.get("can_queue"):
            raise LabyardError(f"{refusal} Add --queue for that.") from None
        raise


def _state(one: Environment) -> str:
    if one.stops_at and one.state == "running":
        return f"running, stops {moment(one.stops_at)}"
    return f"{one.state}, borrowed" if one.borrowed and one.state == "running" else one.state


def _amounts(one: Usage) -> str:
    cpus = f"{one.cpus:g} CPU{'' if one.cpus == 1 else 's'}"
    return f"{cpus}, {size(one.memory_bytes)} of memory and {size(one.disk_bytes)} of disk"
