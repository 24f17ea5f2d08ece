"""Stays with a run: its steps, its log, and at last its exit status."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from labyard.calls.runs import with_its_gap
from labyard.cli import statuses
from labyard.cli.output import say, show_json
from labyard.client import Client
from labyard.errors import Unreachable
from labyard.models.runs import Passage, Run

_UNDER_WAY = ("waiting", "starting", "running", "stopping")


def attend(
    client: Client, run: Run, with_log: bool, as_json: bool, timeout: float | None
) -> NoReturn:
    began, steps = time.monotonic(), Steps()

    def left() -> float | None:
        return None if timeout is None else timeout - (time.monotonic() - began)

    with _leaving_it_be(run):
        if with_log and not (as_json or run.array):
            client.wait_for_run(run, until="begun", timeout=left(), on_change=steps)
            print_log(_told(run, client.run_passages(run, follow=True, timeout=left())))
            run = client.show_run(run)
        run = client.wait_for_run(run, timeout=left(), on_change=steps)
    tell_its_end(run)
    if as_json:
        show_json(run)
    raise typer.Exit(statuses.of_run(run))


def tell_its_end(run: Run) -> None:
    more = run.detail.removeprefix("It succeeded.").removeprefix("It was cancelled.").strip()
    say(f"run {run.id}: {state_in_words(run)}. {more}".strip())
    if run.files:
        say(run.files)


def state_in_words(run: Run) -> str:
    return run.state.replace("_", " ")


def print_log(passages: Iterable[Passage]) -> None:
    """As it was written, like the output of ssh: only its owner can read it."""
    last = "\n"
    try:
        for text in filter(None, map(with_its_gap, passages)):
            sys.stdout.buffer.write((last := text).encode())
            sys.stdout.buffer.flush()
    except BrokenPipeError:  # As into `head`. Python would complain again as it ends.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(statuses.NOBODY_READS) from None
    if not last.endswith("\n") and sys.stdout.isatty():
        print(flush=True)


class Steps:
    """One line for each."""

    def __init__(self) -> None:
        self._last = ""

    def __call__(self, run: Run) -> None:
        where = f" on {run.machine}" if run.machine and run.state == "running" else ""
        line = f"run {run.id}: {run.state}{where}. {run.detail}".strip()
        step = _step_of(run)
        if not run.ended_at and step != self._last:
            say(line)
        self._last = step


def _step_of(run: Run) -> str:
    """Without what changes all the time: a download's amounts, and tasks on their way."""
    if run.tasks:
        ended = sum(count for state, count in run.tasks.items() if state not in _UNDER_WAY)
        return f"{ended} {bool(run.began_at)} {run.detail.partition('. ')[2]}"
    return f"{run.state} {run.detail.partition(': ')[0]}"


def _told(run: Run, passages: Iterable[Passage]) -> Iterator[Passage]:
    """What a log that falls silent would not say."""
    said = ""
    for passage in passages:
        is_news = passage.state in ("running", "unknown") and passage.detail != said
        if is_news and passage.detail:
            say(f"run {run.id}: {(said := passage.detail)}")
        yield passage


@contextmanager
def _leaving_it_be(run: Run) -> Iterator[None]:
    try:
        yield
    except (KeyboardInterrupt, Unreachable):
        again = f"runs wait {run.id}" if run.array else f"runs logs --follow {run.id}"
        say(f"Run {run.id} goes on without you. To come back: labyard {again}")
        say(f"To end it: labyard runs cancel {run.id}")
        raise
