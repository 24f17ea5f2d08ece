import sys
from typing import Annotated

import typer

from labyard.cli.output import Json, card_in_words, moment, say, show_json, show_table, size
from labyard.client import Client
from labyard.errors import LabyardError
from labyard.models import Environment, Usage

app = typer.Typer()

Owner = Annotated[str | None, typer.Option(help="Whose it is, if not yours.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return once it has been asked for.")]


@app.command()
def create(
    name: str,
    cpus: Annotated[str | None, typer.Option(help="Such as 4 or 0.5.")] = None,
    memory: Annotated[str | None, typer.Option(help="Such as 16G or 512M.")] = None,
    disk: Annotated[str | None, typer.Option(help="Such as 50G. Kept when it stops.")] = None,
    gpus: Annotated[int | None, typer.Option(help="How many cards.")] = None,
    gpu_memory: Annotated[str | None, typer.Option(help="The least on each, such as 24G.")] = None,
    image: Annotated[str | None, typer.Option(help="See: labyard images list.")] = None,
    datasets: Annotated[
        str | None, typer.Option(help="Only these, as in a,b. '' for none.")
    ] = None,
    duration: Annotated[str | None, typer.Option(help="The guarantee, such as 8h.")] = None,
    no_wait: NoWait = False,
    as_json: Json = False,
) -> None:
    """Ask for an environment, and wait until it runs."""
    with Client() as client:
        asked = client.create(
            name,
            cpus=cpus,
            memory=memory,
            disk=disk,
            gpus=gpus,
            gpu_memory=gpu_memory,
            image=image,
            datasets=None if datasets is None else datasets.replace(",", " ").split(),
            duration=duration,
        )
        say(f"{asked.name} gets {_size(asked)}. {asked.placement}")
        _follow(client, asked, no_wait, as_json)


@app.command("list")
def list_them(
    everyone: Annotated[bool, typer.Option("--everyone", help="All that you may see.")] = False,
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
            (e.owner, e.name, e.state, e.machine, f"{e.cpus:g}", size(e.memory_bytes))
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
    until = one.guaranteed_until
    facts = {
        "name": one.name,
        "owner": one.owner,
        "state": f"{one.state}: {one.detail}" if one.detail else one.state,
        "size": _size(one),
        "image": one.image or "the lab's own",
        "machine": f"{one.machine}. {one.placement}",
        "borrowed since" if one.borrowed else "guaranteed until": until and moment(until),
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
def stop(name: str, owner: Owner = None, no_wait: NoWait = False, as_json: Json = False) -> None:
    """Stop an environment. Its files are kept, and its room is given back."""
    with Client() as client:
        _follow(client, client.stop(name, owner=owner), no_wait, as_json)


@app.command()
def start(name: str, owner: Owner = None, no_wait: NoWait = False, as_json: Json = False) -> None:
    """Start a stopped environment, with its files."""
    with Client() as client:
        _follow(client, client.start(name, owner=owner), no_wait, as_json)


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
    now = asked if no_wait else client.wait(asked, on_change=_say_state)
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


def _size(one: Environment) -> str:
    return f"{one.gpus} GPU{'s' * (one.gpus > 1)}, " * bool(one.gpus) + _amounts(one)


def _amounts(one: Environment | Usage) -> str:
    cpus = f"{one.cpus:g} CPU{'' if one.cpus == 1 else 's'}"
    return f"{cpus}, {size(one.memory_bytes)} of memory and {size(one.disk_bytes)} of disk"
