"""Keeps a command's log and its last words on the machine, for as long as its container lives.

It is a process of its own, so the command needs neither the agent nor Docker. The container only
has the other ends of two pipes: no file that is read here is one that it can write.
"""

import fcntl
import os
import select
import time
from contextlib import suppress
from pathlib import Path

_PARTS_OF_AN_END = 8
_PIPE_BYTES = 1 << 20
# A flood costs the machine's CPU and not the container's, so it is slowed.
_MOST_BYTES_A_SECOND = 100 << 20


def main(folder: str, pid: int, end_bytes: int) -> None:
    """Returns once a keeper runs."""
    kept = Path(folder, "kept")
    if lock(kept) is None:
        return
    container = os.pidfd_open(pid)
    output, ending = (
        os.open(Path(folder, name), os.O_RDWR | os.O_NONBLOCK) for name in ("output", "ending")
    )
    with suppress(OSError):
        fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
    if os.fork():
        return
    os.setsid()
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    log, has_heard = _Log(kept, end_bytes), (kept / "ending").exists()
    while True:
        ready = select.select([output, container, *([] if has_heard else [ending])], [], [])[0]
        with suppress(BlockingIOError):
            log.add(data := os.read(output, _PIPE_BYTES))
            time.sleep(len(data) / _MOST_BYTES_A_SECOND)
        if ending in ready:
            has_heard = True
            with suppress(OSError):
                (kept / "ending").write_bytes(os.read(ending, 100))
        # Root inside may have made the pipe larger than one read.
        if container in ready and not select.select([output], [], [], 0)[0]:
            os._exit(0)


def lock(kept: Path) -> int | None:
    """A descriptor that holds it, unless a keeper does."""
    opened = os.open(kept, os.O_RDONLY)
    try:
        fcntl.flock(opened, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(opened)
        return None
    return opened


def parts(kept: Path) -> list[int]:
    """Each is a file, named for where it begins in the log."""
    return sorted(int(file.name) for file in kept.iterdir() if file.name.isdecimal())


class _Log:
    def __init__(self, kept: Path, end_bytes: int) -> None:
        self._kept, self._end_bytes = kept, end_bytes
        self._part_bytes = end_bytes // _PARTS_OF_AN_END
        self._parts = parts(kept)
        last = self._parts[-1] if self._parts else None
        self._size = 0 if last is None else last + (kept / str(last)).stat().st_size
        self._is_whole = True

    def add(self, data: bytes) -> None:
        while data:
            is_full = not self._parts or self._size - self._parts[-1] >= self._part_bytes
            if is_full or not self._is_whole:
                self._parts.append(self._size)
                self._drop_the_middle()
            room = self._parts[-1] + self._part_bytes - self._size
            piece, data = data[:room], data[room:]
            self._size += len(piece)
            # On a machine that is full the log gets a gap, and the command goes on.
            self._is_whole = False
            with suppress(OSError):
                with (self._kept / str(self._parts[-1])).open("ab") as part:
                    part.write(piece)
                self._is_whole = True

    def _drop_the_middle(self) -> None:
        oldest = self._size - self._end_bytes - self._part_bytes
        for begins in [one for one in self._parts if self._end_bytes <= one <= oldest]:
            self._parts.remove(begins)
            (self._kept / str(begins)).unlink(missing_ok=True)
