"""Runs the host's programs, and turns their failures into sentences."""

import os
import subprocess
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
    name = Path(command[0]).name
    try:
        done = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            env={**os.environ, "PATH": PATH, "LC_ALL": "C.UTF-8", **(variables or {})},
        )
    except FileNotFoundError:
        raise ProvisionError(f"The machine lacks the program {name}. Install it.") from None
    except subprocess.TimeoutExpired:
        raise ProvisionError(f"{name} did not finish within {timeout:g} s.") from None
    if done.returncode not in accept:
        raise ProvisionError(f"{name} failed: {last_lines(done.stderr or done.stdout)}")
    return done.stdout


def last_lines(output: str, count: int = 4) -> str:
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return " / ".join(lines[-count:])[-800:] or "it gave no reason."
