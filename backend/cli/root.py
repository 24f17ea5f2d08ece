"""Only the agent runs as root."""

import os
import shutil
import subprocess
import sys

from backend.cli.children import say
from backend.cli.errors import CommandError

# -P keeps the working folder off the import path. -B keeps root's files out of the installation.
PYTHON = [sys.executable, "-PB", "-m"]


def agent_command(reason: str) -> list[str]:
    if os.geteuid() == 0:
        return [*PYTHON, "agent"]
    say(f"{reason}, so it runs under sudo.")
    if not shutil.which("sudo") or subprocess.run(["sudo", "true"]).returncode:
        raise CommandError("The agent needs root, and sudo did not give it.")
    kept = [name for name in os.environ if name.startswith(("DOCKER_", "LABYARD_MACHINE__"))]
    return ["sudo", "env", *(f"{name}={os.environ[name]}" for name in kept), *PYTHON, "agent"]
