"""Background tasks: those that are retried until they succeed, and those that repeat."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Generic, NoReturn, TypeVar

from agent.due import Due
from agent.starts import SECONDS_BEFORE_RETRY, error_message
from backend.provisioners.interface import ProvisionError
from backend.provisioners.threads import in_thread

log = logging.getLogger(__name__)

_MAX_RETRY_SECONDS = 30
Key = TypeVar("Key")
Result = TypeVar("Result")


class RetryingTask:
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
            self.problem = error_message(error) if error else ""
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _MAX_RETRY_SECONDS)
        if not (self.is_done or self._work) and time.monotonic() >= self._retry_at:
            self._work = in_thread(work, self._wake)


class RetryingTasks(Generic[Key]):
    """One retrying task for each key, for as long as that key is wanted."""

    def __init__(self, wake: Callable[[], None] = lambda: None) -> None:
        self._wake = wake
        self._tasks: dict[Key, RetryingTask] = {}

    def advance(self, wanted: Mapping[Key, Callable[[], None]]) -> None:
        self._tasks = {key: self._tasks.get(key) or RetryingTask(self._wake) for key in wanted}
        for key, task in self._tasks.items():
            task.advance(wanted[key])

    def done(self) -> tuple[Key, ...]:
        return tuple(key for key, task in self._tasks.items() if task.is_done)


class PeriodicTask(Generic[Result]):
    """Repeats `work` and stores its latest result, which is kept while the work fails."""

    def __init__(
        self,
        work: Callable[[], Result],
        first: Result,
        seconds: float,
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.result = first
        self.problem = ""
        self.has_run = threading.Event()
        self._work = work
        self._seconds = seconds
        self._changed = changed
        self._due = Due()

    def wake(self) -> None:
        self._due.now()

    def wake_soon(self) -> None:
        self._due.soon()

    def run(self) -> NoReturn:
        while True:
            before = self.result, self.problem
            try:
                self.result, self.problem = self._work(), ""
            except ProvisionError as error:
                self.problem = str(error)
                if self.problem != before[1]:
                    log.warning("%s", error)
            except Exception as error:
                self.problem = (
                    f"The machine's agent had an internal error ({type(error).__name__})."
                )
                if self.problem != before[1]:
                    log.exception("Internal error in the agent")
            self.has_run.set()
            if before != (self.result, self.problem):
                self._changed()
            self._due.wait(self._seconds)
