"""Waits that a stop can cut short."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from backend.provisioners.interface import Cancelled

T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Unlike a pool's, this thread never waits for a turn and never keeps the agent from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def unless_cancelled(work: Callable[[], T], cancel: threading.Event) -> T:
    """For work that is harmless to leave running, such as fetching an image."""
    future = in_thread(work)
    while not wait([future], timeout=0.1).done:
        if cancel.is_set():
            raise Cancelled
    return future.result()
