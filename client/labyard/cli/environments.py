from typing import Annotated

import typer

from labyard.cli import completion
from labyard.cli.following import follow, queue_flag_named
from labyard.cli.help import examples
from labyard.cli.options import (
    SIZE,
    SPEC,
    ZONE,
    EnvironmentName,
    Everyone,
    Fields,
    NewName,
    NoWait,
    Owner,
    Queue,
    Reason,
    Timeout,
    with_fields,
)
from labyard.cli.output import (
    Json,
    card_in_words,
    counted,
    moment,
    say,
    show_json,
    show_list,
    show_table,
    show_value,
    size,
    tell,
)
from labyard.client import Client
from labyard.models import Environment, Usage

app = typer.Typer()


_OF_A_START = {
    "duration": "The guarantee, such as 8h. Without it, it is renewed while there is work.",
    "priority": "In the queue: from -100, up to what your quota allows.",
}


@app.command(
    epilog=examples(
        "create notes",
        "create train --gpus 1 --memory 32G --duration 8h --queue",
        "create ci --image ubuntu:24.04 --timeout 10m --json",
    )
)
@with_fields(**SPEC, **_OF_A_START)
def create(
    name: NewName,
    fields: Fields,
    queue: Queue = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Ask for an environment, and wait until it runs."""
    with Client() as client, queue_flag_named():
        asked = client.create(name, queue=queue, **fields)
        say(f"{asked.name} gets {asked.size}. {asked.placement}".strip())
        if asked.gpu_share:
            say("Its card is shared by trust: keep to your share of its memory.")
        follow(client, asked, no_wait, as_json, timeout)


@app.command("list", epilog=examples("list", "list --everyone --json"))
def list_them(
    everyone: Everyone = False,
    owner: Annotated[
        str | None, typer.Option(help="Only this person's.", autocompletion=completion.owners)
    ] = None,
    as_json: Json = False,
) -> None:
    """List your environments."""
    with Client() as client:
        found = client.environments(everyone=everyone, owner=owner)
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


@app.command(epilog=examples("show train", "show train --owner ada --json"))
def show(name: EnvironmentName, owner: Owner = None, as_json: Json = False) -> None:
    """Show an environment's state, size and ssh line."""
    with Client() as client:
        one = client.environment(name, owner=owner)
    if as_json:
        show_json(one)
        return
    facts = {
        "name": one.name,
        "owner": one.owner,
        "cluster": one.cluster,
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
            d.name + " (writable)" * d.writable for d in one.datasets if not d.problem
        ),
        "ssh": one.ssh and one.ssh.command,
    }
    rows = [*facts.items(), *(("notice", notice) for notice in one.notices)]
    show_table((label, fact) for label, fact in rows if fact)


@app.command(epilog=examples("history train"))
def history(name: EnvironmentName, owner: Owner = None, as_json: Json = False) -> None:
    """Show an environment's events, with why it was placed where it was and why it stopped."""
    with Client() as client:
        found = client.history(name, owner=owner)
    show_list(
        found,
        as_json,
        "It has none.",
        when=lambda one: moment(one.at),
        what=lambda one: f"{one.text} {one.why}",
    )


@app.command()
def boot_log(name: EnvironmentName, owner: Owner = None, as_json: Json = False) -> None:
    """Show the end of what a VM's console has shown."""
    with Client() as client:
        text = client.boot_log(name, owner=owner)
    if text or as_json:
        show_value("text", text.rstrip("\n"), as_json)
    else:
        say("It has none. Only a VM that has begun to boot has a boot log.")


@app.command(epilog=examples("stop train"))
def stop(
    name: EnvironmentName,
    owner: Owner = None,
    reason: Reason = None,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Stop an environment. Its files are kept, and its room is given back."""
    with Client() as client:
        follow(client, client.stop(name, owner=owner, reason=reason), no_wait, as_json, timeout)


@app.command(epilog=examples("start train", "start train --gpus 2 --queue"))
@with_fields(**SIZE, **_OF_A_START)
def start(
    name: EnvironmentName,
    fields: Fields,
    owner: Owner = None,
    queue: Queue = False,
    no_wait: NoWait = False,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Start a stopped environment, with its files. A size that you give stays its size."""
    with Client() as client, queue_flag_named():
        asked = client.start(name, owner=owner, queue=queue, **fields)
        if asked.state == "starting":
            say(asked.placement)
        follow(client, asked, no_wait, as_json, timeout)


@app.command(epilog=examples("extend train --duration 8h", "extend train --until 'fri 18:00'"))
@with_fields(duration="This much more, such as 8h.", until="Such as 'fri 18:00'.", **ZONE)
def extend(
    name: EnvironmentName, fields: Fields, owner: Owner = None, as_json: Json = False
) -> None:
    """Lengthen an environment's guarantee: by a day, or as much of that as there is."""
    with Client() as client:
        extended = client.extend(name, owner=owner, **fields)
    tell(extended, as_json, f"{extended.name}: {extended.guarantee}")


def _state(one: Environment) -> str:
    if one.stops_at and one.state == "running":
        return f"running, stops {moment(one.stops_at)}"
    return f"{one.state}, borrowed" if one.borrowed and one.state == "running" else one.state


def _amounts(one: Usage) -> str:
    cpus = counted(one.cpus, "CPU")
    return f"{cpus}, {size(one.memory_bytes)} of memory and {size(one.disk_bytes)} of disk"
