"""Stores a command's output, folder and exit status on the machine, while its container lives.

It is a process of its own, so the command needs neither the agent nor Docker. The container only
has the other ends of pipes: no file that the agent reads is one that the container can write.
"""

import fcntl
import os
import select
import sys
import termios
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from backend.provisioners.docker.apart import spool
from backend.provisioners.docker.apart.overflow import Overflow

STREAMS = ("output", "errors")
NOTES = ("place", "ending")
"""Each of these pipes carries one message, which is stored in a file of the same name."""

_PIPE_BYTES = 1 << 20
_LONGEST_NOTE = 8192
# A flood costs the machine's CPU and not the container's, so it is slowed.
_MOST_BYTES_A_SECOND = 100 << 20
_SECONDS_BETWEEN_TRIES = 0.5

T = TypeVar("T")


def main(
    folder: str, pid: int, whole_bytes: int, end_bytes: int, overflow: dict[str, Any] | None
) -> None:
    """Returns once a keeper runs."""
    kept = Path(folder, "kept")
    if lock(kept) is None:
        return
    pipes = {
        os.open(pipe, os.O_RDWR | os.O_NONBLOCK): name
        for name in (*STREAMS, *NOTES)
        if (pipe := Path(folder, name)).exists() and not (kept / name).exists()
    }
    keeper = _Keeper(
        kept,
        os.pidfd_open(pid),
        spool.Writer(kept, whole_bytes, end_bytes),
        Overflow(kept, pid, whole_bytes, **overflow) if overflow else None,
    )
    if os.fork():
        return
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    keeper.run(pipes)


def lock(kept: Path) -> int | None:
    """A descriptor that holds it, unless a keeper does."""
    opened = os.open(kept, os.O_RDONLY)
    try:
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(opened)
        return None
    return opened


class _Keeper:
    def __init__(
        self, kept: Path, container: int, log: spool.Writer, overflow: Overflow | None
    ) -> None:
        self._kept, self._container, self._log, self._overflow = kept, container, log, overflow

    def run(self, pipes: dict[int, str]) -> NoReturn:
        # Unlike select, epoll lists the pipes in the order in which they were written to.
        poller = select.epoll()
        for source in (*pipes, self._container):
            poller.register(source, select.EPOLLIN)
        for pipe in (pipe for pipe, name in pipes.items() if name in STREAMS):
            with suppress(OSError):
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._copy_overflow()
        while True:
            ready, size = [source for source, _ in poller.poll()], self._log.size
            # The folder is stored before any output, and the exit status after all of it.
            for names in (("place",), STREAMS, ("ending",)):
                for pipe in (pipe for pipe in ready if pipes.get(pipe) in names):
                    if names is STREAMS:
                        self._empty(pipe, pipes[pipe] == "errors")
                    else:
                        poller.unregister(pipe)
                        note = os.read(pipe, _LONGEST_NOTE)
                        self._until_stored(partial(self._store, pipes[pipe], note))
            if self._container in ready:
                os._exit(0)
            time.sleep((self._log.size - size) / _MOST_BYTES_A_SECOND)

    def _empty(self, pipe: int, is_stderr: bool) -> None:
        left = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
        # Something inside may read from the pipe too.
        with suppress(BlockingIOError):
            while left > 0:
                left -= self._until_stored(partial(self._log.take, pipe, left, is_stderr))
                self._copy_overflow()
                self._log.drop_the_middle()

    def _copy_overflow(self) -> None:
        if self._overflow:
            self._until_stored(partial(self._overflow.catch_up, self._log.size))

    def _store(self, name: str, note: bytes) -> None:
        # The size shows whether a power cut has taken the end of the log.
        size = b"%d\n" % self._log.size if name == "ending" else b""
        (draft := self._kept / f"{name}.new").write_bytes(note + size)
        draft.replace(self._kept / name)

    def _until_stored(self, write: Callable[[], T]) -> T:
        """While the machine is full the pipes fill up, and the command waits."""
        while True:
            try:
                return write()
            except BlockingIOError:
                raise
            except OSError:
                # A disk gives its space back to the machine only once nothing holds it open.
                if self._overflow and select.select([self._container], [], [], 0)[0]:
                    self._overflow.release_the_disk()
                time.sleep(_SECONDS_BETWEEN_TRIES)
