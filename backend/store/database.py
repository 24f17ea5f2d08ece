"""The engine and its two kinds of transaction."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, event
from sqlalchemy.orm import sessionmaker
from sqlmodel import Session, create_engine

_SECONDS_FOR_LOCK = 30


class BrokenReferences(Exception):
    pass


class Database:
    def __init__(self, file: Path) -> None:
        file.touch(mode=0o600)
        self.engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"timeout": _SECONDS_FOR_LOCK},
            max_overflow=-1,
            # Else a failed statement would put keys and digests in the log.
            hide_parameters=True,
        )
        event.listen(self.engine, "connect", _configure)
        event.listen(self.engine, "begin", _begin)
        self.writer = self.engine.execution_options(writes=True)
        self.writing = sessionmaker(self.writer, class_=Session, expire_on_commit=False)
        # SQLite's own lock is what counts, but it waits by sleeping. This one wakes at once.
        self._turn = threading.Lock()
        self.after_write: Callable[[], None] = lambda: None

    @contextmanager
    def read(self) -> Iterator[Session]:
        """One consistent picture. Never waits for a writer."""
        with Session(self.engine) as session:
            yield session

    @contextmanager
    def write(self) -> Iterator[Session]:
        """The only writer in the lab, across processes: what it reads stays true until it commits.

        Do not wait for the network or a file in here.
        """
        with self._turn, self.writing() as session, session.begin():
            yield session
        self.after_write()

    @contextmanager
    def trial(self) -> Iterator[Session]:
        """A write that is undone, to see what it would do."""
        with self._turn, Session(self.writer) as session:
            yield session

    @contextmanager
    def alter(self) -> Iterator[Connection]:
        """For migrations. SQLite alters a table by making it anew, which its keys would forbid."""
        with self.writer.connect() as connection:
            driver = connection.connection.dbapi_connection
            assert isinstance(driver, sqlite3.Connection)
            driver.execute("PRAGMA foreign_keys = OFF")  # Has no effect inside a transaction.
            try:
                with connection.begin():
                    version = driver.execute("PRAGMA schema_version").fetchone()
                    yield connection
                    was_altered = driver.execute("PRAGMA schema_version").fetchone() != version
                    if was_altered and driver.execute("PRAGMA foreign_key_check").fetchone():
                        raise BrokenReferences
            finally:
                driver.execute("PRAGMA foreign_keys = ON")

    def close(self) -> None:
        self.engine.dispose()


def _configure(connection: sqlite3.Connection, _record: object) -> None:
    connection.isolation_level = None  # We say BEGIN ourselves.
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
