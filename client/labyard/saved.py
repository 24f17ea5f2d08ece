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
    kept = _login()
    return (kept[0], kept[1]) if kept else None


def token_id() -> str | None:
    """Of the token that signing in made. None for one that the person brought."""
    kept = _login()
    return kept[2] if kept else None


def _login() -> tuple[str, str, str | None] | None:
    file = folder() / "login.json"
    try:
        kept = json.loads(file.read_bytes())
        return str(kept["url"]), str(kept["token"]), kept.get("token_id")
    except FileNotFoundError:
        return None
    except (OSError, ValueError, KeyError, TypeError):
        raise LabyardError(f"{file} cannot be read. Sign in again: labyard login URL") from None


def save_login(url: str, token: str, token_id: str | None = None) -> None:
    write("login.json", json.dumps({"url": url, "token": token, "token_id": token_id}))


def forget_login() -> None:
    file = folder() / "login.json"
    try:
        file.unlink(missing_ok=True)
    except OSError as error:
        raise LabyardError(f"{file} cannot be removed: {error.strerror}.") from None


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
