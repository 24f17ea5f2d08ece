"""Follows a run: prints its progress and its output, and exits with its status."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NoReturn, TextIO

import typer

from labyard.cli import statuses
from labyard.cli.output import say, show_if_json
from labyard.cli.run_input import Sender
from labyard.cli.shared_flags import flags
from labyard.client import Client
from labyard.errors import LabyardError, Unreachable
from labyard.models import Output, Run

_ACTIVE_STATES = ("waiting", "starting", "running", "stopping")


def follow_run(client: Client, run: Run, with_log: bool, sender: Sender | None = None) -> NoReturn:
    began, steps = time.monotonic(), Steps()

    def left() -> float | None:
        return None if flags.timeout is None else flags.timeout - (time.monotonic() - began)

    is_complete = True
    with _detach_on_error(run, sender):
        if with_log and not (flags.json or run.array):
            client.wait_for_run(run, until="begun", timeout=left(), on_change=steps)
            is_complete = print_log(
                steps.during(client.run_output(run, follow=True, timeout=left()))
            )
            run = client.show_run(run)
        run = client.wait_for_run(run, timeout=left(), on_change=steps)
    say_how_it_ended(run)
    show_if_json(run)
    if not is_complete:
        say(f"labyard: the output that was printed is not all of run {run.id}'s output.")
    raise typer.Exit(statuses.of_run(run) or (0 if is_complete else statuses.RUN_FAILED))


def say_how_it_ended(run: Run) -> None:
    more = run.detail.removeprefix("It succeeded.").removeprefix("It was cancelled.").strip()
    say(f"run {run.id}: {state_in_words(run)}. {more}".strip())
    for sentence in filter(None, (run.missing_output, run.files)):
        say(sentence)


def state_in_words(run: Run) -> str:
    return run.state.replace("_", " ")


def print_log(parts: Iterable[Output]) -> bool:
    """Print each stream as it was written, as ssh does. Return whether the output is complete.

    After a gap, standard output goes only to a terminal. A file or a pipe then holds exactly the
    beginning of it.
    """
    is_complete, is_in_a_line = True, False
    try:
        for part in parts:
            if is_complete and part.is_after_a_gap:
                is_complete = False
                say(f"labyard: {part.missing_output}")
            if part.skipped_bytes:
                say(f"[labyard: {part.skipped_bytes} bytes are left out here]")
            for chunk in part.chunks:
                target = sys.stderr if chunk.stream == "stderr" else sys.stdout
                if is_complete or target is sys.stderr or target.isatty():
                    _write(target, data := chunk.data)
                    if target is sys.stderr or target.isatty():
                        is_in_a_line = not data.endswith(b"\n")
    except BrokenPipeError:  # For example, piped into `head`. Avoid a second error at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit(statuses.BROKEN_PIPE) from None
    if is_in_a_line and sys.stderr.isatty():
        say("")
    return is_complete


def _write(target: TextIO, data: bytes) -> None:
    """Write all data, even if the stream is unbuffered or non-blocking and takes only a part."""
    rest = memoryview(data)
    while True:
        try:
            while rest:
                rest = rest[target.buffer.write(rest) or 0 :]
            target.buffer.flush()
            return
        except BlockingIOError as error:
            rest = rest[error.characters_written :]
            time.sleep(0.01)
        except BrokenPipeError:
            raise
        except OSError as error:
            os.dup2(os.open(os.devnull, os.O_WRONLY), target.fileno())
            raise LabyardError(f"The output cannot be written: {error.strerror}.") from None


class Steps:
    """Prints one line for each step of a run, and the folder that the run uses."""

    def __init__(self) -> None:
        self._id = self._last = self._folder_note = ""

    def __call__(self, run: Run) -> None:
        where = f' on "{run.machine}"' if run.machine and run.state == "running" else ""
        line = f"run {run.id}: {run.state}{where}. {run.detail}".strip()
        step = _step_of(run)
        if not run.ended_at and step != self._last:
            say(line)
        self._last, self._id = step, run.id
        self._say_folder(run.folder_note)

    def during(self, parts: Iterable[Output]) -> Iterator[Output]:
        """Print status changes between parts of the log, which explain why it is silent."""
        said = ""
        for part in parts:
            is_news = part.state in ("running", "unknown") and part.detail != said
            if is_news and part.detail:
                say(f"run {self._id}: {(said := part.detail)}")
            self._say_folder(part.folder_note)
            yield part

    def _say_folder(self, note: str) -> None:
        if note and note != self._folder_note:
            say(note)
            self._folder_note = note


def _step_of(run: Run) -> str:
    """Identify a step, ignoring what keeps changing: download progress and active tasks."""
    if run.tasks:
        ended = sum(count for state, count in run.tasks.items() if state not in _ACTIVE_STATES)
        return f"{ended} {bool(run.began_at)} {run.detail.partition('. ')[2]}"
    return f"{run.state} {run.detail.partition(': ')[0]}"


@contextmanager
def _detach_on_error(run: Run, sender: Sender | None) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        goes_on = sender is None or sender.leave()
        if goes_on and isinstance(error, KeyboardInterrupt | Unreachable):
            again = f"runs wait {run.id}" if run.array else f"runs logs --follow {run.id}"
            say(f"Run {run.id} continues. To follow it again: labyard {again}")
            say(f"To end it: labyard runs cancel {run.id}")
        elif not goes_on and isinstance(error, TimeoutError):
            raise TimeoutError("The timeout has passed.") from None
        raise
