"""The machine's lxcfs."""

import logging
import shutil
import subprocess
import threading
import time
from pathlib import Path

from backend.provisioners.mounting import kernel
from backend.provisioners.programs import PATH

log = logging.getLogger(__name__)

FOLDER = "/var/lib/lxcfs"
LACKING = "lxcfs does not run, so `free` and `top` show the whole machine. Install lxcfs."


_turn = threading.Lock()
_looked = threading.Event()
_last_seen: str | None = None


def running() -> str | None:
    """What tells this run of it from others, as `ensure` last saw it. Asking it could hang."""
    return _last_seen


def has_been_looked_for() -> bool:
    return _looked.is_set()


def ensure() -> None:
    """Starts it where systemd does not. It outlives the agent, as the environments do."""
    global _last_seen
    program = shutil.which("lxcfs", path=PATH)
    with _turn:
        if program and not _look() and not Path("/run/systemd/system").exists():
            _start(program)
        _last_seen = _look()
        _looked.set()


def _devices() -> list[str]:
    return [one.device for one in kernel.mounts() if (one.path, one.kind) == (FOLDER, "fuse.lxcfs")]


def _look() -> str | None:
    try:
        return devices[-1] if (devices := _devices()) and any(Path(FOLDER).iterdir()) else None
    except OSError:
        return None


def _start(program: str) -> None:
    if _devices():
        kernel.unmount(FOLDER)
    log.info("Starting lxcfs")
    quiet = subprocess.DEVNULL
    command = ["setsid", "--fork", program, FOLDER]
    subprocess.run(command, stdin=quiet, stdout=quiet, stderr=quiet, cwd="/")
    deadline = time.monotonic() + 5
    while not _look() and time.monotonic() < deadline:
        time.sleep(0.02)
