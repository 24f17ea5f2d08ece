"""Ends a benchmark that takes too long, and says what it was waiting for."""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_ROOT = Path(__file__).parents[1]
_SECONDS_TO_CLEAN_UP = 60

_steps: list[str] = []


@contextmanager
def deadline(seconds: float) -> Iterator[None]:
    """Use this in the main thread. It gets SystemExit, so that its clean-up runs.

    If that hangs too, the process exits. Test labs and portals then end by themselves.
    """
    last_resort = threading.Timer(seconds + _SECONDS_TO_CLEAN_UP, os._exit, [1])
    last_resort.daemon = True

    def give_up(*_: object) -> None:
        waited_for = ", ".join(_steps) or "the set-up"
        print(f"Giving up after {seconds:g} s. It was waiting for: {waited_for}", file=sys.stderr)
        print(*sorted(_places()), sep="\n", file=sys.stderr, flush=True)
        raise SystemExit(1)

    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    last_resort.start()
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        last_resort.cancel()


@contextmanager
def step(name: str) -> Iterator[None]:
    _steps.append(name)
    try:
        yield
    finally:
        _steps.pop()


def _places() -> set[str]:
    """Return the line of the benchmarks or the test lab that each thread has reached."""
    places = set()
    for frame in sys._current_frames().values():
        for call in reversed(traceback.extract_stack(frame)):
            file = Path(call.filename)
            if file != Path(__file__) and {_ROOT / "benchmarks", _ROOT / "tests"} & {*file.parents}:
                places.add(f"  {file.relative_to(_ROOT)}:{call.lineno}: {call.line}")
                break
    return places
