"""Background work that is simply tried until it has been done."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from agent.starts import SECONDS_BEFORE_RETRY, sentence_for
from backend.provisioners.waiting import in_thread

_LONGEST_PAUSE = 30


class Chore:
    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._pause = SECONDS_BEFORE_RETRY
        self._retry_at = 0.0
        self._work: Future[None] | None = None
        self.is_done = False
        self.problem = ""

    def advance(self, work: Callable[[], None]) -> None:
        if self._work and self._work.done():
            error, self._work = self._work.exception(), None
            self.is_done = error is None
            self.problem = sentence_for(error) if error else ""
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        if not (self.is_done or self._work) and time.monotonic() >= self._retry_at:
            self._work = in_thread(work)
            self._work.add_done_callback(lambda _: self._wake())
