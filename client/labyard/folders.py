"""Where a person is at work, for commands that should run in the same place."""

import os
from contextlib import suppress
from pathlib import Path


def present_folder() -> str | None:
    """As the shell names it, since a home is often reached through a link or an automounter."""
    with suppress(OSError):
        named = Path(os.environ.get("PWD", ""))
        here = (
            named if named.is_absolute() and named.is_dir() and named.samefile(".") else Path.cwd()
        )
        return str(here) if str(here).startswith("/") and str(here).isprintable() else None
    return None
