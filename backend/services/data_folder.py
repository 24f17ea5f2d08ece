"""Which database a data folder stands for, and whether the two belong together."""

import hashlib
import logging
from contextlib import closing
from pathlib import Path

from backend.connect.keys import KEY_NAMES, LabKeys
from backend.services import backups
from backend.settings import Settings, SettingsError
from backend.store import copying, schema
from backend.store.database import Database
from backend.store.engines import Place, UnusableDatabase
from backend.store.sqlite import Sqlite
from backend.store.tables import Fact

log = logging.getLogger(__name__)

DATABASE_NAME = backups.DATABASE
_ONCE_MOVED = "labyard.db.before-postgresql"


def place_of(folder: Path, settings: Settings) -> Place:
    if not settings.database:
        return Sqlite(folder / DATABASE_NAME)
    from backend.store.postgresql import Postgresql

    return Postgresql(settings.database.url, settings.database.password)


def has_a_lab(folder: Path, settings: Settings) -> bool:
    if not settings.database or (folder / DATABASE_NAME).exists():
        return (folder / DATABASE_NAME).exists()
    with closing(Database(place_of(folder, settings))) as database:
        return not schema.is_empty(database)


def open_database(folder: Path, settings: Settings) -> Database:
    """An empty lab never stands in for one that is in the other kind of database."""
    if settings.database and (folder / DATABASE_NAME).exists():
        raise SettingsError(
            f"[database] names PostgreSQL, and this lab is in {folder / DATABASE_NAME}. Stop its "
            "portal and gateway, and run: labyard-server move-to-postgresql"
        )
    if (folder / _ONCE_MOVED).exists() and not (settings.database or has_a_lab(folder, settings)):
        raise SettingsError("This lab has moved to PostgreSQL, and [database] url is not set.")
    database = Database(place_of(folder, settings))
    try:
        _upgrade(folder, database)
    except Exception:
        database.close()
        raise
    return database


def keys_of(folder: Path, settings: Settings, database: Database) -> LabKeys:
    """Portals that share a database must have the same, or some could enter no environment."""
    folder /= "keys"
    if not settings.database:
        return LabKeys.load(folder)
    with database.read() as session:
        is_first = not session.get(Fact, "keys")
    if is_first or all((folder / name).exists() for name in KEY_NAMES):
        keys = LabKeys.load(folder)
        if remembered(database, "keys", _digest(folder)) == _digest(folder):
            return keys
    raise SettingsError(
        f"{folder} does not hold the keys of the lab in {database.place}. Copy that folder from "
        "the host of its first portal."
    )


def move_to_postgresql(folder: Path, settings: Settings) -> int:
    """Nothing else may be using the folder. Return the number of rows."""
    file = folder / DATABASE_NAME
    if not settings.database:
        raise SettingsError("Name an empty PostgreSQL database as [database] url first.")
    if not file.exists():
        raise SettingsError(f"There is no {file} to move.")
    with (
        closing(Database(Sqlite(file))) as source,
        closing(Database(place_of(folder, settings))) as target,
    ):
        try:
            _upgrade(folder, source)
        except UnusableDatabase as error:
            raise SettingsError(f"{file} cannot be used: {error}") from None
        with schema.refusing():
            rows = copying.copy(source, target)
        keys_of(folder, settings, target)
    file.rename(folder / _ONCE_MOVED)
    return rows


def remembered(database: Database, name: str, first_value: str) -> str:
    """The value that this fact was first given."""
    with database.write() as session:
        fact = session.get(Fact, name) or Fact(name=name, value=first_value)
        session.add(fact)
    return fact.value


def _upgrade(folder: Path, database: Database) -> None:
    def back_up(revision: str) -> None:
        backups.write(folder, database, file := backups.usual_file(folder, f"schema{revision}"))
        log.warning("The database is being migrated. As it was, it is in %s", file)

    schema.upgrade(database, back_up)


def _digest(folder: Path) -> str:
    # A copy by way of a clipboard may end its lines in another way.
    words = (word for name in KEY_NAMES for word in (folder / name).read_bytes().split())
    return hashlib.sha256(b"".join(words)).hexdigest()
