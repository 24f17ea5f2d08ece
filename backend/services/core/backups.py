"""Writes and verifies backups. A backup has a lab's keys, settings and database, as SQLite."""

import io
import os
import shutil
import tarfile
import tempfile
import time
import zlib
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from gzip import BadGzipFile
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel, ValidationError

from backend.connect.keys import KEY_NAMES, LabKeys, digest_of
from backend.durable import flush
from backend.settings import FILE_NAME, SettingsError
from backend.store import database_copy, schema
from backend.store.database import Database
from backend.store.engines import UnusableDatabase
from backend.store.sqlite import Sqlite
from backend.store.tables import KeyValue

DATABASE = "labyard.db"
FOLDER = "backups"
LAB_ID = "lab_id"
KEYS_DIGEST = "keys"
"""The names of the facts that identify a lab and, in PostgreSQL, its keys."""

_LABEL = "backup.json"
_KEYS = [f"keys/{name}" for name in KEY_NAMES]
_UNFINISHED = ".unfinished-"
_SECONDS_UNTIL_ABANDONED = 12 * 3600


class BadBackup(SettingsError):
    def __init__(self, file: Path, reason: str) -> None:
        super().__init__(f"{file} cannot be restored. {reason}")
        self.reason = reason


class Label(BaseModel):
    format: Literal[1]
    made_at: AwareDatetime
    data_folder: Path | None = None
    """Where the lab was. The first release did not record it."""


@dataclass(frozen=True)
class Contents:
    made_at: datetime
    lab_id: str
    data_folder: Path | None


def new_file(folder: Path, reason: str) -> Path:
    (folder / FOLDER).mkdir(mode=0o700, exist_ok=True)
    return folder / FOLDER / f"{reason}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.tar.gz"


def list_files(folder: Path, reason: str = "*") -> list[Path]:
    """Return the backups in the data folder, oldest first."""
    found = (folder / FOLDER).glob(f"{reason}-*Z.tar.gz")
    return sorted(found, key=lambda file: file.name.rpartition("-")[2])


def lab_id_in(database: Database) -> str | None:
    """None if the database holds no lab."""
    if schema.is_empty(database):
        return None
    with schema.explained_errors(), database.read() as session:
        fact = session.get(KeyValue, LAB_ID)
        return fact.value if fact else None


def write(folder: Path, database: Database, file: Path) -> Contents:
    """Write a backup while the lab is in use. The file gets its name only once it is verified."""
    database.place.check_integrity()
    _remove_abandoned_drafts(folder / FOLDER)
    _check_keys(folder, database)
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=_UNFINISHED) as name:
            copy, draft = Path(name, DATABASE), Path(name, "draft")
            with schema.explained_errors():
                database_copy.to_file(database, copy)
            _pack(folder, copy, draft)
            copy.unlink()
            contents = verify(draft, Path(name))
            if contents.lab_id != lab_id_in(database):
                raise BadBackup(draft, "It holds another lab.")
            draft.replace(file)
    except BadBackup as error:
        raise SettingsError(f"The new backup failed its check. {error.reason}") from None
    except OSError as error:
        raise SettingsError(f"{file} could not be written: {error}.") from None
    _sync_folder(file.parent)
    return contents


def verify(file: Path, scratch: Path | None = None) -> Contents:
    """Raise BadBackup unless a trial restore succeeds, in a temporary folder under `scratch`."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix=_UNFINISHED) as name:
        return unpack(file, Path(name))


def remove_older(folder: Path, reason: str, keep: int, newest: Path, lab_id: str) -> list[Path]:
    """Call this only after `newest` was verified. Return other labs' backups, which all stay."""
    # A clock that was wrong may have given an older backup a later name.
    files = sorted(list_files(folder, reason), key=lambda file: file.samefile(newest))
    foreign = []
    for file in files[:-keep]:
        try:
            is_foreign = verify(file, folder / FOLDER).lab_id != lab_id
        except (BadBackup, FileNotFoundError):
            is_foreign = False
        if is_foreign:
            foreign.append(file)
        else:
            file.unlink(missing_ok=True)
    return foreign


def newest_usable(folder: Path, lab_id: str | None) -> Path | None:
    """The newest backup in the data folder that can be restored, of this lab if its id is known."""
    for file in reversed(list_files(folder)):
        try:
            if verify(file).lab_id == lab_id or not lab_id:
                return file
        except BadBackup:
            continue
        except OSError:  # There is no space to try it now. A restore checks it again.
            return file
    return None


def unpack(file: Path, into: Path) -> Contents:
    """Extract a backup, check every part of it, and migrate its database."""
    _extract(file, into)
    if missing := [part for part in (_LABEL, DATABASE, *_KEYS[:2]) if not (into / part).exists()]:
        raise BadBackup(file, f"It lacks {missing[0]}.")
    try:
        label = Label.model_validate_json((into / _LABEL).read_bytes())
    except ValidationError as error:
        if error.errors()[0]["type"] == "literal_error":
            raise BadBackup(file, "A newer Labyard made it. Restore it with that one.") from None
        raise BadBackup(file, f"Its {_LABEL} is damaged.") from None
    try:
        LabKeys.load(into / "keys")
    except ValueError:
        raise BadBackup(file, "One of the files in keys/ is damaged.") from None
    try:
        with closing(Database(Sqlite(into / DATABASE))) as database:
            database.place.check_integrity()
            if not (lab_id := lab_id_in(database)):
                raise BadBackup(file, "Its database is empty.")
            schema.upgrade(database)
            schema.check_tables(database)
    except UnusableDatabase as error:
        raise BadBackup(file, f"Its database cannot be used: {error}") from None
    return Contents(label.made_at, lab_id, label.data_folder)


def _check_keys(folder: Path, database: Database) -> None:
    advice = "Copy the lab's keys from another portal, or from an earlier backup."
    if missing := [key for key in _KEYS if not (folder / key).exists()]:
        raise SettingsError(f"{folder / missing[0]} is missing. {advice}")
    with schema.explained_errors(), database.read() as session:
        recorded = session.get(KeyValue, KEYS_DIGEST)
    if recorded and recorded.value != digest_of(folder / "keys"):
        raise SettingsError(f"{folder / 'keys'} does not hold the keys of this lab. {advice}")


def _pack(folder: Path, database_copy: Path, file: Path) -> None:
    facts = Label(format=1, made_at=datetime.now(UTC), data_folder=folder.absolute())
    label = facts.model_dump_json().encode()
    file.touch(mode=0o600)
    with file.open("wb") as opened:
        with tarfile.open(fileobj=opened, mode="w:gz", compresslevel=3, dereference=True) as tar:
            entry = tarfile.TarInfo(_LABEL)
            entry.size = len(label)
            tar.addfile(entry, io.BytesIO(label))
            tar.add(database_copy, DATABASE)
            for key in _KEYS:
                tar.add(folder / key, key)
            if (folder / FILE_NAME).exists():
                tar.add(folder / FILE_NAME, FILE_NAME)
        opened.flush()
        os.fsync(opened.fileno())
        # So that the check reads what is on the drive, and not what is in the page cache.
        os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _extract(file: Path, into: Path) -> None:
    """Only the names that a backup has are read, so no entry can reach outside `into`."""
    (into / "keys").mkdir(mode=0o700)
    try:
        with tarfile.open(file) as tar:
            for entry in tar:
                name = entry.name.removeprefix("./")
                is_ours = name in (_LABEL, DATABASE, FILE_NAME, *_KEYS) and entry.isfile()
                if is_ours and (content := tar.extractfile(entry)):
                    (into / name).touch(mode=0o600)
                    with (into / name).open("wb") as target:
                        shutil.copyfileobj(content, target)
            while tar.fileobj and tar.fileobj.read(2**20):  # gzip's checksum is at its end.
                pass
    except (tarfile.TarError, EOFError, zlib.error, BadGzipFile):
        raise BadBackup(file, "It is not a backup of Labyard's, or is damaged.") from None


def _remove_abandoned_drafts(folder: Path) -> None:
    """A backup that was killed leaves its temporary folder, which would fill the drive in time."""
    for draft in folder.glob(f"{_UNFINISHED}*"):
        with suppress(OSError):
            if draft.stat().st_mtime < time.time() - _SECONDS_UNTIL_ABANDONED:
                shutil.rmtree(draft)


def _sync_folder(folder: Path) -> None:
    """Make the new name durable before an older backup is removed."""
    with suppress(PermissionError):  # A drop folder may be writable and not readable.
        flush(folder)
