"""Commands that look on."""

import json
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from enum import Enum
from typing import Annotated

import typer

from labyard.cli.help import examples
from labyard.cli.options import EnvironmentName, Everyone, Owner, Timeout
from labyard.cli.output import Json, printable, show_json, size, table
from labyard.cli.progress import Progress
from labyard.client import Client
from labyard.errors import Unreachable
from labyard.models import Environment, Event, Gone, Notice

app = typer.Typer()

_SECONDS_BETWEEN_LOOKS = 2


class Goal(str, Enum):
    RUNNING = "running"
    STOPPED = "stopped"


@app.command(epilog=examples("wait train --until running --timeout 600", "wait train"))
def wait(
    name: EnvironmentName,
    until: Annotated[
        Goal | None,
        typer.Option(help="Without it, until it is at rest.", metavar="running|stopped"),
    ] = None,
    owner: Owner = None,
    timeout: Timeout = None,
    as_json: Json = False,
) -> None:
    """Wait for an environment, and show its steps."""
    with Client() as client, Progress() as progress:
        found = client.environment(name, owner=owner)
        if until is None and found.state != "failed":
            now = client.wait(found, timeout=timeout, on_change=progress)
        else:
            goal = (until or Goal.RUNNING).value
            now = client.wait_until(found, goal, timeout=timeout, on_change=progress)
    if now and as_json:
        show_json(now)


@app.command(epilog=examples("top", "top --everyone --once"))
def top(
    everyone: Everyone = False,
    once: Annotated[bool, typer.Option("--once", help="As it is without a terminal.")] = False,
    as_json: Json = False,
) -> None:
    """Show what running environments use, the busiest first, until Ctrl-C."""
    with Client() as client:
        running = _running(client, everyone)
        if as_json:
            show_json(running)
        elif once or not sys.stdout.isatty():
            print(_use_of(running))
        else:
            with suppress(KeyboardInterrupt):
                _keep_showing(client, everyone, running)


@app.command(epilog=examples("events", "events --everyone --json"))
def events(
    everyone: Everyone = False,
    as_json: Annotated[bool, typer.Option("--json", help="One JSON object to a line.")] = False,
) -> None:
    """Print environments, reservations and notices as they change, until Ctrl-C."""
    said: dict[str, str] = {}
    with Client() as client:
        for event in client.events(everyone=everyone):
            if as_json:
                print(json.dumps({"event": event.kind, "data": event.raw}), flush=True)
                continue
            what, how = _in_words(event)
            # Not all that changes shows in these words.
            if what and (what == "notice" or said.get(what) != how):
                print(printable(f"{_clock()}  {what}: {how}"), flush=True)
            said[what] = how


def _keep_showing(client: Client, everyone: bool, running: Sequence[Environment]) -> None:
    # Only here, since loading them would slow down every command.
    from rich.live import Live
    from rich.text import Text

    heading = f"{client.url} at {_clock()}. Ctrl-C ends this."
    with Live(screen=True, auto_refresh=False) as live:
        while True:
            shown = Text(f"{heading}\n\n{_use_of(running)}", no_wrap=True, overflow="crop")
            live.update(shown, refresh=True)
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            try:
                running = _running(client, everyone)
                heading = f"{client.url} at {_clock()}. Ctrl-C ends this."
            except Unreachable:
                heading = f"{client.url} does not answer, so these figures are old."


def _running(client: Client, everyone: bool) -> list[Environment]:
    found = [one for one in client.environments(everyone=everyone) if one.state == "running"]
    return sorted(found, key=lambda one: -one.usage.cpus if one.usage else 1)


def _use_of(running: Sequence[Environment]) -> str:
    if not running:
        return "Nothing is running."
    heads = ("NAME", "MACHINE", "CPUS", "MEMORY", "DISK", "GPUS BUSY", "GPU MEMORY")
    return table([heads, *map(_row, running)])


def _row(one: Environment) -> Sequence[str]:
    use, cards = one.usage, one.cards
    taken = [card.used_memory_bytes for card in cards if card.used_memory_bytes is not None]
    of_cards = size(sum(card.memory_bytes for card in cards))
    return (
        one.name if "share" in one.rights else f"{one.owner}/{one.name}",
        one.machine or "",
        f"{f'{use.cpus:.1f}' if use else '?'} of {one.cpus:g}",
        f"{size(use.memory_bytes) if use else '?'} of {size(one.memory_bytes)}",
        f"{size(use.disk_bytes) if use else '?'} of {size(one.disk_bytes)}",
        " ".join("?" if card.use_percent is None else f"{card.use_percent}%" for card in cards),
        f"{size(sum(taken)) if taken else '?'} of {of_cards}" if cards else "",
    )


def _in_words(event: Event) -> tuple[str, str]:
    subject, noun = event.subject, event.kind.removesuffix("_gone")
    if subject is None:
        return "", ""
    if isinstance(subject, Notice):
        return "notice", subject.text
    how = "gone" if isinstance(subject, Gone) else f"{subject.state}. {subject.detail}".strip()
    return f"{noun} {subject.owner}/{subject.name}", how


def _clock() -> str:
    return f"{datetime.now().astimezone():%H:%M:%S}"
