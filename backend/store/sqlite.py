"""What only SQLite needs."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, Table, event, text

from backend.store.engines import (
    SECONDS_FOR_LOCK,
    BrokenReferences,
    UnusableDatabase,
    new_engine,
    writes,
)

_CONNECTIONS_KEPT = 16


class Sqlite:
    def __init__(self, file: Path) -> None:
        self.file = file

    def __str__(self) -> str:
        return str(self.file)

    def engine(self) -> Engine:
        self.file.touch(mode=0o600)
        url = URL.create("sqlite", database=str(self.file))
        # A new connection must read the schema, and prepare each statement anew.
        pool = {"pool_size": _CONNECTIONS_KEPT, "max_overflow": -1, "pool_use_lifo": True}
        engine = new_engine(url, connect_args={"timeout": SECONDS_FOR_LOCK}, **pool)
        event.listen(engine, "connect", _configure)
        event.listen(engine, "begin", _begin)
        return engine

    def copy_to(self, file: Path) -> None:
        try:
            with closing(sqlite3.connect(self.file, SECONDS_FOR_LOCK)) as connection:
                connection.execute("VACUUM INTO ?", [str(file)])
        except sqlite3.Error as error:
            raise UnusableDatabase(
                f"it cannot be copied to {file.parent.parent}: {error}."
            ) from None

    @contextmanager
    def altering(self, connection: Connection) -> Iterator[None]:
        """SQLite alters a table by making it anew, which its keys would forbid."""
        driver = connection.connection.dbapi_connection
        assert isinstance(driver, sqlite3.Connection)
        driver.execute("PRAGMA foreign_keys = OFF")  # Has no effect inside a transaction.
        try:
            with connection.begin():
                before = _state(driver)
                yield
                has_changed = _state(driver) != before
                if has_changed and driver.execute("PRAGMA foreign_key_check").fetchone():
                    raise BrokenReferences
        finally:
            driver.execute("PRAGMA foreign_keys = ON")

    def last_id(self, connection: Connection, table: Table) -> int:
        if not connection.scalar(
            text("SELECT 1 FROM sqlite_master WHERE name = 'sqlite_sequence'")
        ):
            return 0
        query = text("SELECT seq FROM sqlite_sequence WHERE name = :name")
        return connection.scalar(query, {"name": table.name}) or 0

    def count_on_from(self, connection: Connection, table: Table, last: int) -> None:
        made_by = text("SELECT sql FROM sqlite_master WHERE name = :name")
        values = {"name": table.name, "last": last}
        if "AUTOINCREMENT" in connection.scalar(made_by, values):
            connection.execute(text("DELETE FROM sqlite_sequence WHERE name = :name"), values)
            connection.execute(text("INSERT INTO sqlite_sequence VALUES (:name, :last)"), values)


def _state(driver: sqlite3.Connection) -> object:
    return driver.execute("PRAGMA schema_version").fetchone(), driver.total_changes


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # We say BEGIN ourselves.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes(connection) else "BEGIN")
