"""Commands that show what is happening, and what has happened."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated

import typer

from labyard.cli.base import App, connect, examples
from labyard.cli.options import EnvironmentName, Everyone, Owner
from labyard.cli.output import exit_if_json, moment, printable, say, show_list, show_value, table
from labyard.cli.shared_flags import flags
from labyard.client import Client
from labyard.errors import Unreachable, ignoring
from labyard.models import Environment, Event, Gone, Notice
from labyard.sizes import size

app = App("Monitoring")

_REFRESH_SECONDS = 2


@app.command(epilog=examples("top", "top --everyone --once"))
def top(
    everyone: Everyone = False,
    once: Annotated[bool, typer.Option("--once", help="Print once, and exit.")] = False,
) -> None:
    """Show the CPU, memory and GPU use of running environments.

    The busiest environment is listed first. The list is updated until you press Ctrl-C.
    """
    client = connect()
    running = _running(client, everyone)
    exit_if_json(running)
    if once or not sys.stdout.isatty():
        print(_usage_table(running))
    else:
        with suppress(KeyboardInterrupt):
            _keep_showing(client, everyone, running)


@app.command(epilog=examples("events", "events --everyone --json"), shared=())
def events(
    everyone: Everyone = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object per line.")
    ] = False,
) -> None:
    """Print changes to environments and reservations, and new notifications, as they happen."""
    said: dict[str, str] = {}
    client = connect()
    for event in client.events(everyone=everyone):
        if as_json:
            print(json.dumps({"event": event.kind, "data": event.raw}), flush=True)
            continue
        what, how = _describe(event)
        # Some changes do not alter the description, which is then not repeated.
        if what and (what == "notice" or said.get(what) != how):
            print(printable(f"{_clock()}  {what}: {how}"), flush=True)
        said[what] = how


@app.command(epilog=examples("history train"))
def history(name: EnvironmentName, owner: Owner = None) -> None:
    """Show an environment's history: on which machine it ran, when it stopped, and why."""
    show_list(
        connect().history(name, owner=owner),
        "The environment has no events.",
        "when what",
        when=lambda event: moment(event.at),
        what=lambda event: f"{event.text} {event.why}",
    )


@app.command()
def boot_log(name: EnvironmentName, owner: Owner = None) -> None:
    """Show the end of a VM's console output."""
    text = connect().boot_log(name, owner=owner)
    if text or flags.json:
        show_value("text", text.rstrip("\n"))
    else:
        say("There is no boot log. Only a VM that has begun to boot has one.")


def _keep_showing(client: Client, everyone: bool, running: Sequence[Environment]) -> None:
    # Imported here, because loading rich would slow down every command.
    from rich.live import Live
    from rich.text import Text

    heading = f"{client.url} at {_clock()}. Ctrl-C ends this."
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            shown = Text(f"{heading}\n\n{_usage_table(running)}", no_wrap=True, overflow="crop")
            live.update(shown, refresh=True)
            time.sleep(_REFRESH_SECONDS)
            try:
                running = _running(client, everyone)
                heading = f"{client.url} at {_clock()}. Ctrl-C ends this."
            except Unreachable:
                heading = f"{client.url} does not answer, so these figures are old."


def _running(client: Client, everyone: bool) -> list[Environment]:
    running = [env for env in client.environments(everyone=everyone) if env.state == "running"]
    return sorted(running, key=lambda env: -env.usage.cpus if env.usage else 1)


def _usage_table(running: Sequence[Environment]) -> str:
    if not running:
        return "Nothing is running."
    heads = ("NAME", "MACHINE", "CPUS", "MEMORY", "DISK", "GPUS BUSY", "GPU MEMORY")
    return table([heads, *map(_row, running)])


def _row(env: Environment) -> Sequence[str]:
    use, cards = env.usage, env.cards
    taken = [card.used_memory_bytes for card in cards if card.used_memory_bytes is not None]
    gpu_memory = size(sum(card.memory_bytes for card in cards))
    return (
        env.name if "share" in env.rights else f"{env.owner}/{env.name}",
        env.machine or "",
        f"{f'{use.cpus:.1f}' if use else '?'} of {env.cpus:g}",
        f"{size(use.memory_bytes) if use else '?'} of {size(env.memory_bytes)}",
        f"{size(use.disk_bytes) if use else '?'} of {size(env.disk_bytes)}",
        " ".join("?" if card.use_percent is None else f"{card.use_percent}%" for card in cards),
        f"{size(sum(taken)) if taken else '?'} of {gpu_memory}" if cards else "",
    )


def _describe(event: Event) -> tuple[str, str]:
    subject, noun = event.subject, event.kind.removesuffix("_gone")
    if subject is None:
        return "", ""
    if isinstance(subject, Notice):
        return "notice", subject.text
    how = "gone" if isinstance(subject, Gone) else f"{subject.state}. {subject.detail}".strip()
    return f"{noun} {subject.owner}/{subject.name}", how


def _clock() -> str:
    return f"{datetime.now().astimezone():%H:%M:%S}"


@app.command()
def notices(
    every: Annotated[
        bool, typer.Option("--all", help="Also show the notifications that you have already read.")
    ] = False,
) -> None:
    """Show your notifications, and mark them as read."""
    client = connect()
    received = client.notices(unread=not every)
    show_list(
        received[::-1],
        "There is nothing new.",
        "when notice",
        when=lambda notice: moment(notice.created_at),
        notice=lambda notice: notice.text,
    )
    with ignoring("read_only"):
        if any(not notice.read_at for notice in received):
            client.mark_read(received[0])
