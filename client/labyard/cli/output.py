"""Results go to standard output. Progress and next steps go to standard error."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Annotated

import typer

from labyard.models import Card, R, Reply

Json = Annotated[bool, typer.Option("--json", help="Print the portal's answer as JSON.")]


def printable(text: str) -> str:
    """Other people's text must not steer the terminal."""
    return "".join(c if c.isprintable() else " " for c in text)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def show_json(reply: Reply | Sequence[Reply]) -> None:
    raw = reply.raw if isinstance(reply, Reply) else [one.raw for one in reply]
    print(json.dumps(raw, indent=2))


def tell(reply: Reply, as_json: bool, line: str) -> None:
    """The result of a change."""
    if as_json:
        show_json(reply)
    else:
        say(line)


def show_value(name: str, value: object, as_json: bool) -> None:
    print(json.dumps({name: value}, indent=2) if as_json else value)


def show_table(rows: Iterable[Sequence[object]]) -> None:
    if text := table(rows):
        print(text)


def table(rows: Iterable[Sequence[object]]) -> str:
    """Never cut or wrapped, so that a line can be copied or given to grep."""
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def show_list(
    found: Sequence[R], as_json: bool, if_none: str, **columns: Callable[[R], object]
) -> None:
    if as_json:
        show_json(found)
    elif not found:
        say(if_none)
    else:
        rows = ([column(one) or "" for column in columns.values()] for one in found)
        show_table([[name.upper() for name in columns], *rows])


def moment(time: datetime) -> str:
    return f"{time.astimezone():%d %b %Y, %H:%M %Z}"


def card_in_words(card: Card) -> str:
    used = [f"{card.use_percent}% busy"] if card.use_percent is not None else []
    memory = f"{size(card.used_memory_bytes or 0)} of {size(card.memory_bytes)}"
    return f"{card.model} ({', '.join([*used, memory])})"


def counted(amount: float, noun: str) -> str:
    return f"{amount:g} {noun}{'' if amount == 1 else 's'}"


def size(count: int) -> str:
    """As the portal shows it: binary units, rounded down."""
    for power, letter in zip((5, 4, 3, 2, 1), "PTGMK", strict=True):
        if count >= 1024**power:
            return f"{(count + 1) * 100 // 1024**power / 100:g}{letter}"
    return f"{count}B"
