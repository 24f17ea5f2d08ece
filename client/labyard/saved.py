"""What `labyard login` keeps on this computer."""

import json
import os
import tempfile
from pathlib import Path

from labyard.errors import LabyardError


def folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "labyard")


def login() -> tuple[str, str] | None:
    """The lab's address and the token."""
    file = folder() / "login.json"
    try:
        kept = json.loads(file.read_bytes())
        return str(kept["url"]), str(kept["token"])
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError):
        raise LabyardError(f"{file} cannot be read. Sign in again: labyard login URL") from None


def save_login(url: str, token: str) -> None:
    write("login.json", json.dumps({"url": url, "token": token}))


def write(name: str, text: str) -> Path:
    """Whole or not at all, and for this account's eyes alone."""
    file = folder() / name
    try:
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent, delete=False) as draft:
            draft.write(text + "\n")
        Path(draft.name).replace(file)
    except OSError as error:
        raise LabyardError(f"{file} cannot be written: {error.strerror}.") from None
    return file
