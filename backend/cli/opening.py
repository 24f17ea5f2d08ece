"""Opens a data folder for a command, and says why if it cannot."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from backend import settings
from backend.cli.errors import CommandError
from backend.services import backups, data_folder
from backend.services.lab import Lab
from backend.services.restoring import unpacking
from backend.store.database import Database
from backend.store.engines import UnusableDatabase


def open_lab(folder: Path, port: int | None, ssh_port: int | None, must_exist: bool) -> Lab:
    with _settings_in(folder) as read:
        if must_exist:
            _must_have_a_lab(folder, read)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _lock(folder, fcntl.LOCK_SH)
        return Lab.open(folder, read.with_ports(port, ssh_port))


def move_to_postgresql(folder: Path) -> int:
    with _settings_in(folder) as read:
        _have_alone(folder)
        return data_folder.move_to_postgresql(folder, read)


def back_up(folder: Path, file: Path | None, keep: int | None) -> Path:
    """It migrates nothing, so any release can make one."""
    with _settings_in(folder) as read:
        _must_have_a_lab(folder, read)
        _lock(folder, fcntl.LOCK_SH)
        if file and (file.exists() or not file.parent.is_dir()):
            raise CommandError(f"{file} must be a new file, in a folder that exists.")
        if (folder / data_folder.DATABASE_NAME).exists():  # It has yet to move.
            read = read.model_copy(update={"database": None})
        place = data_folder.place_of(folder, read)
        with closing(Database(place)) as database:
            backups.write(folder, database, file := file or backups.usual_file(folder, "lab"))
        for old in backups.usual_ones(folder, "lab")[:-keep] if keep else ():
            old.unlink()
        return file


def restore(folder: Path, file: Path, replace: bool, sign_out: bool) -> unpacking.Restored:
    with _settings_in(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _have_alone(folder)
        return unpacking.restore(folder, file, replace, sign_out)


def _must_have_a_lab(folder: Path, read: settings.Settings) -> None:
    if not data_folder.has_a_lab(folder, read):
        raise CommandError(f"There is no lab in {folder}. Name its folder with --data-dir.")


def _have_alone(folder: Path) -> None:
    try:
        _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise CommandError(
            f"A portal or a gateway is using {folder}. Stop them first: environments run on."
        ) from None


@contextmanager
def _settings_in(folder: Path) -> Iterator[settings.Settings]:
    place = "[database] url"
    try:
        read = settings.load(folder / settings.FILE_NAME)
        if read.database or (folder / data_folder.DATABASE_NAME).exists():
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
