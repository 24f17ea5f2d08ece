"""The engine and its two kinds of transaction."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import Connection
from sqlalchemy.orm import sessionmaker
from sqlmodel import Session

from backend.store.engines import Place

HAS_ANNOUNCED = "has announced"


class Database:
    def __init__(self, place: Place) -> None:
        self.place, self.engine = place, place.engine()
        self.writer = self.engine.execution_options(writes=True)
        self.writing = sessionmaker(self.writer, class_=Session, expire_on_commit=False)
        # The database's own lock is what counts. This one wakes at once, and holds no connection.
        self._turn = threading.Lock()
        self.after_news: Callable[[], None] = lambda: None
        self.last_commit = 0.0
        """The monotonic time at which this process last completed a writing transaction."""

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
        self.last_commit = time.monotonic()
        if session.info.get(HAS_ANNOUNCED):
            self.after_news()

    @contextmanager
    def trial(self) -> Iterator[Session]:
        """A write that is undone, to see what it would do."""
        with self._turn, self.writing() as session:
            yield session

    @contextmanager
    def alter(self) -> Iterator[Connection]:
        """For migrations and copies."""
        with self.writer.connect() as connection, self.place.altering(connection):
            yield connection

    def close(self) -> None:
        self.engine.dispose()
