"""Opens a data folder for a command, and says why if it cannot."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from backend import settings
from backend.cli.errors import CommandError
from backend.services import data_folder
from backend.services.lab import Lab
from backend.store.engines import UnusableDatabase


def open_lab(folder: Path, port: int | None, ssh_port: int | None, must_exist: bool) -> Lab:
    with _settings_in(folder) as read:
        if must_exist and not data_folder.has_a_lab(folder, read):
            raise CommandError(f"There is no lab in {folder}. Name its folder with --data-dir.")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _lock(folder, fcntl.LOCK_SH)
        return Lab.open(folder, read.with_ports(port, ssh_port))


def move_to_postgresql(folder: Path) -> int:
    with _settings_in(folder) as read:
        try:
            _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(
                f"A portal or a gateway is using {folder}. Stop them first: environments run on."
            ) from None
        return data_folder.move_to_postgresql(folder, read)


@contextmanager
def _settings_in(folder: Path) -> Iterator[settings.Settings]:
    place = "[database] url"
    try:
        read = settings.load(folder / settings.FILE_NAME)
        place = str(data_folder.place_of(folder, read))
        yield read
    except UnusableDatabase as error:
        raise CommandError(f"{place} cannot be used: {error}") from None
    except OSError as error:
        raise CommandError(
            f"{error.filename or folder} cannot be used: {error.strerror}."
        ) from None


def _lock(folder: Path, how: int) -> None:
    """Until this process ends."""
    fcntl.flock(os.open(folder, os.O_RDONLY), how)
