import logging
import threading
from collections.abc import Callable
from typing import Generic, NoReturn, TypeVar

from backend.provisioners.interface import ProvisionError

log = logging.getLogger(__name__)

Finding = TypeVar("Finding")


class Round(Generic[Finding]):
    """Keeps what its work last found. That stands for as long as the work fails."""

    def __init__(
        self,
        work: Callable[[], Finding],
        first: Finding,
        seconds: float,
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.finding = first
        self.problem = ""
        self.has_run = threading.Event()
        self._work = work
        self._seconds = seconds
        self._changed = changed
        self._due = threading.Event()

    def hurry(self) -> None:
        self._due.set()

    def run(self) -> NoReturn:
        while True:
            self._due.clear()
            before = self.finding, self.problem
            try:
                self.finding, self.problem = self._work(), ""
            except ProvisionError as error:
                self.problem = str(error)
                if self.problem != before[1]:
                    log.warning("%s", error)
            except Exception as error:
                self.problem = (
                    f"The machine's agent met a fault of its own ({type(error).__name__})."
                )
                if self.problem != before[1]:
                    log.exception("A fault in the agent")
            self.has_run.set()
            if before != (self.finding, self.problem):
                self._changed()
            self._due.wait(self._seconds)
