"""One file that holds a lab: its keys, its settings, and its database of either kind as SQLite."""

import io
import os
import shutil
import tarfile
import tempfile
import zlib
from contextlib import closing
from datetime import UTC, datetime
from gzip import BadGzipFile
from pathlib import Path
from typing import Literal

from pydantic import AwareDatetime, BaseModel

from backend.connect.keys import KEY_NAMES
from backend.settings import FILE_NAME, SettingsError
from backend.store import copying, schema
from backend.store.database import Database
from backend.store.engines import UnusableDatabase
from backend.store.sqlite import Sqlite

DATABASE = "labyard.db"
FOLDER = "backups"

_LABEL = "backup.json"
_KEYS = [f"keys/{name}" for name in KEY_NAMES]


class Label(BaseModel):
    format: Literal[1]
    made_at: AwareDatetime


def usual_file(folder: Path, reason: str) -> Path:
    (folder / FOLDER).mkdir(mode=0o700, exist_ok=True)
    return folder / FOLDER / f"{reason}-{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.tar.gz"


def usual_ones(folder: Path, reason: str = "*") -> list[Path]:
    """The oldest first."""
    found = (folder / FOLDER).glob(f"{reason}-*Z.tar.gz")
    return sorted(found, key=lambda one: one.name.rpartition("-")[2])


def write(folder: Path, database: Database, file: Path) -> None:
    """While the lab is in use. The file appears whole, or not at all."""
    label = Label(format=1, made_at=datetime.now(UTC)).model_dump_json().encode()
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".unfinished-") as name:
        picture, draft = Path(name, DATABASE), Path(name, "draft")
        with schema.refusing():
            copying.to_file(database, picture)
        draft.touch(mode=0o600)
        with draft.open("wb") as opened:
            with tarfile.open(
                fileobj=opened, mode="w:gz", compresslevel=3, dereference=True
            ) as tar:
                entry = tarfile.TarInfo(_LABEL)
                entry.size = len(label)
                tar.addfile(entry, io.BytesIO(label))
                tar.add(picture, DATABASE)
                for part in (*_KEYS, FILE_NAME):
                    if (folder / part).exists():
                        tar.add(folder / part, part)
            opened.flush()
            os.fsync(opened.fileno())
        draft.replace(file)


def unpack(file: Path, into: Path) -> Label:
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
        raise SettingsError(f"{file} is not a backup of Labyard's, or is damaged.") from None
    if missing := [one for one in (_LABEL, DATABASE, *_KEYS[:2]) if not (into / one).exists()]:
        raise SettingsError(f"{file} is not a whole backup of Labyard's: it lacks {missing[0]}.")
    try:
        label = Label.model_validate_json((into / _LABEL).read_bytes())
        with closing(Database(Sqlite(into / DATABASE))) as database:
            if schema.is_empty(database):
                raise UnusableDatabase("its database is empty.")
            schema.upgrade(database)
    except ValueError:
        raise SettingsError(f"A newer Labyard made {file}. Restore it with that one.") from None
    except UnusableDatabase as error:
        raise SettingsError(f"{file} cannot be restored: {error}") from None
    return label
