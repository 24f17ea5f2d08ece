"""Runs the host's programs, and turns their failures into messages."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from backend.provisioners.interface import ProvisionError

# A service's or an ordinary account's PATH often lacks the sbin folders.
PATH = f"{os.environ.get('PATH', '')}:/usr/sbin:/usr/bin:/sbin:/bin"


def run(
    *command: str | Path,
    timeout: float = 120,
    stdin: str = "",
    accept: tuple[int, ...] = (0,),
    variables: dict[str, str] | None = None,
) -> str:
    done = _finished(command, timeout, stdin, variables or {})
    if done.returncode not in accept:
        name = Path(command[0]).name
        raise ProvisionError(f"{name} failed: {last_lines(done.stderr or done.stdout)}")
    return done.stdout


def run_batch(program: Sequence[str], *lines: str) -> None:
    """Run several commands of `ip` or `bridge` in one process."""
    if lines:
        run(*program, "-batch", "-", stdin="".join(f"{line}\n" for line in lines))


def status_of(*command: str | Path, timeout: float) -> int:
    return _finished(command, timeout, "", {}).returncode


def _finished(
    command: Sequence[str | Path], timeout: float, stdin: str, variables: dict[str, str]
) -> subprocess.CompletedProcess[str]:
    name = Path(command[0]).name
    try:
        return subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env={**os.environ, "PATH": PATH, "LC_ALL": "C.UTF-8", **variables},
        )
    except FileNotFoundError:
        raise ProvisionError(f"The machine lacks the program {name}. Install it.") from None
    except subprocess.TimeoutExpired:
        raise ProvisionError(f"{name} did not finish within {timeout:g} s.") from None


def send_line(pipe: Path, line: str = "") -> None:
    """Write to a named pipe, unless nothing listens or the pipe is full."""
    with suppress(OSError), os.fdopen(os.open(pipe, os.O_WRONLY | os.O_NONBLOCK), "wb", 0) as file:
        file.write(f"{line}\n".encode())


def last_lines(output: str, count: int = 4) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return " / ".join(lines[-count:])[-800:] or "it gave no reason."
