"""Prints the progress of an environment, or of a copy, on standard error."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TextIO

from labyard.cli.output import printable, say, show_if_json
from labyard.cli.shared_flags import flags
from labyard.client import Client
from labyard.errors import DidNotStart, Refused
from labyard.models import Environment
from labyard.sizes import size

_SIZE = r"[0-9]+(?:\.[0-9]+)?[BKMGTP]"
_MEASURED = re.compile(rf"(?P<step>.+): (?P<amounts>(?P<done>{_SIZE}) of (?P<all>{_SIZE}))\.?")
_BAR_WIDTH = 20
_SECONDS_BETWEEN_DRAWINGS = 0.1
_ERASE_LINE = "\r\x1b[K"


class Progress(AbstractContextManager["Progress"]):
    """Prints one line for each step. On a terminal, a step with amounts gets a progress bar."""

    def __init__(self, stream: TextIO | None = None) -> None:
        self._stream = stream or sys.stderr
        self._is_terminal = _is_a_terminal(self._stream)
        self._step, self._is_live = "", False

    def __exit__(self, *_: object) -> None:
        self._end_live_line()

    def show_step(self, name: str, state: str, step: str) -> None:
        """Show what a machine does for a snapshot or a restore. The command prints the result."""
        if state in ("taking", "restoring") and step:
            self._show(f"{name}: {step}")

    def __call__(self, environment: Environment) -> None:
        if environment.state == "failed":  # That ends the command, with its reason.
            return
        self._show(f"{environment.name}: {environment.state}. {environment.detail}")

    def _show(self, line: str) -> None:
        line = printable(line.strip())
        measured = _MEASURED.fullmatch(line)
        step = measured["step"] if measured else line
        if step != self._step:
            self._end_live_line()
        if measured and self._is_terminal:
            done, whole = _bytes(measured["done"]), _bytes(measured["all"])
            self._write(_with_a_bar(self._stream, step, done, whole, measured["amounts"]))
            self._is_live = True
        elif step != self._step:
            self._write(f"{line}\n")
        self._step = step

    def _end_live_line(self) -> None:
        if self._is_live:
            self._write(f"{_ERASE_LINE}{self._step}.\n")
        self._is_live = False

    def _write(self, text: str) -> None:
        print(text, end="", file=self._stream, flush=True)


class CopyProgress(AbstractContextManager["CopyProgress"]):
    """Shows a copy's bytes and speed on a terminal, and removes that line at the end."""

    def __init__(self, name: str) -> None:
        self.is_shown = _is_a_terminal(sys.stderr)
        self._name, self._began, self._shown_at = printable(name), time.monotonic(), 0.0

    def __exit__(self, *_: object) -> None:
        if self._shown_at:
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)

    def print_above(self, line: str) -> None:
        """Print to standard output, which may be the same terminal."""
        if self._shown_at and sys.stdout.isatty():
            print(_ERASE_LINE, end="", file=sys.stderr, flush=True)
        print(line)

    def __call__(self, done: int, whole: int | None) -> None:
        if (now := time.monotonic()) < self._shown_at + _SECONDS_BETWEEN_DRAWINGS:
            return
        self._shown_at, speed = now, size(int(done / max(now - self._began, 0.1)))
        amounts = f"{size(done)}{f' of {size(whole)}' if whole else ''}, {speed}/s"
        line = _with_a_bar(sys.stderr, self._name, done, whole or 0, amounts)
        print(line, end="", file=sys.stderr, flush=True)


def _is_a_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def _with_a_bar(stream: TextIO, step: str, done: float, whole: float, amounts: str) -> str:
    """Fit the line to the terminal, since a line that wraps cannot be written over."""
    full = round(_BAR_WIDTH * min(done / whole, 1)) if whole else 0
    width = (os.get_terminal_size(stream.fileno()).columns or 80) - 1
    bar = f" [{'#' * full:-<{_BAR_WIDTH}}]" if width >= 3 * _BAR_WIDTH else ""
    end = f"{bar} {amounts}"
    return _ERASE_LINE + (step[: max(width - len(end), 0)] + end)[:width]


def _bytes(text: str) -> float:
    return float(text[:-1]) * (1 << 10 * "BKMGTP".index(text[-1]))


def wait_with_progress(client: Client, asked: Environment) -> Environment | None:
    """Wait for a change. Return None if the environment is deleted."""
    if asked.state == "waiting" and not flags.no_wait:
        say(f"It stays queued if you press Ctrl-C. To give up: labyard stop {named(asked)}")
    try:
        with suggesting_another_image(asked), Progress() as progress:
            progress(asked)
            if flags.no_wait:
                return asked
            return client.wait(asked, timeout=flags.timeout, on_change=progress)
    except KeyboardInterrupt:
        say(f"The lab continues with the request. To check: labyard show {named(asked)}")
        raise


@contextmanager
def suggesting_another_image(asked: Environment) -> Iterator[None]:
    """If the start fails because its image cannot be fetched, say how to correct the name."""
    try:
        yield
    except DidNotStart as error:
        if not (asked.image and f"{asked.image} could not be fetched" in str(error)):
            raise
        step = f"To correct the image's name: labyard start {named(asked)} --image IMAGE"
        raise DidNotStart(f"{error}\n{step}") from None


def follow(client: Client, asked: Environment) -> Environment | None:
    """Wait for a change, and print the result."""
    if not (now := wait_with_progress(client, asked)):
        return None
    ssh = now.ssh if now.state == "running" else None
    for line in (*now.notices, now.guarantee) if now.state == "running" else ():
        say(line)
    if not show_if_json(now) and ssh:
        print(ssh.command)
    with suppress(Refused):  # An environment's credential cannot list keys.
        if ssh and not client.ssh_keys():
            say("To connect without a password, add an SSH key: labyard keys add")
    return now


def named(environment: Environment) -> str:
    """Return the arguments that name this environment in a command."""
    is_own = "share" in environment.rights
    return environment.name if is_own else f"{environment.name} --owner {environment.owner}"
