"""What every use case works with."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from backend.connect.keys import LabKeys
from backend.settings import Settings
from backend.store import schema
from backend.store.changes import Changes
from backend.store.columns import new_id
from backend.store.database import Database
from backend.store.tables import Fact

DATABASE_NAME = "labyard.db"


def _clock() -> datetime:
    return datetime.now(UTC)


@dataclass(frozen=True)
class Lab:
    id: str
    settings: Settings
    database: Database
    changes: Changes
    keys: LabKeys
    now: Callable[[], datetime]

    @classmethod
    def open(cls, folder: Path, settings: Settings, now: Callable[[], datetime] = _clock) -> "Lab":
        """Makes a new lab in a folder that has none, and migrates an older one."""
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        database = Database(folder / DATABASE_NAME)
        try:
            schema.upgrade(database)
        except Exception:
            database.close()
            raise
        lab_id = remembered(database, "lab_id", new_id())
        keys = LabKeys.load(folder / "keys")
        return cls(lab_id, settings, database, Changes(database), keys, now)


def remembered(database: Database, name: str, first_value: str) -> str:
    """The value that this fact was first given."""
    with database.write() as session:
        fact = session.get(Fact, name) or Fact(name=name, value=first_value)
        session.add(fact)
    return fact.value
