"""Tells a loop when to run next."""

import math
import threading
import time

_SOON_SECONDS = 0.4


class Due:
    """One thread waits, and any thread may ask for its next run."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._at = math.inf

    def now(self) -> None:
        self._within(0)

    def soon(self) -> None:
        """For a change that nobody waits for. Changes that follow each other then share one run."""
        self._within(_SOON_SECONDS)

    def wait(self, seconds: float) -> None:
        """Return when a run is due, or after `seconds`. That run covers all earlier requests."""
        self._within(seconds)
        with self._changed:
            while (left := self._at - time.monotonic()) > 0:
                self._changed.wait(left)
            self._at = math.inf

    def _within(self, seconds: float) -> None:
        with self._changed:
            if (at := time.monotonic() + seconds) < self._at:
                self._at = at
                self._changed.notify()
