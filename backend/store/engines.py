"""What Labyard needs of a kind of database."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

from sqlalchemy import URL, Connection, Engine, Table, exc
from sqlmodel import create_engine

SECONDS_FOR_LOCK = 30

OUTAGES = (exc.OperationalError, exc.TimeoutError)
"""The database is away, full or busy, which passes."""


class UnusableDatabase(Exception):
    """Its text is the reason, as the end of a sentence."""


class BrokenReferences(Exception):
    pass


class Place(Protocol):
    """Where a database is. As text it has no secret."""

    def engine(self) -> Engine:
        """A transaction that `writes` excludes all others that do. Any other sees one picture."""

    def altering(self, connection: Connection) -> AbstractContextManager[None]:
        """A transaction in which tables may change. Their references are checked at its end."""

    def last_id(self, connection: Connection, table: Table) -> int:
        """The highest that it has given out, if it remembers that beyond its rows."""

    def count_on_from(self, connection: Connection, table: Table, last: int) -> None: ...


def new_engine(url: URL, **options: Any) -> Engine:
    # Else a failed statement would put keys and digests in the log.
    return create_engine(url, hide_parameters=True, **options)


def writes(connection: Connection) -> bool:
    return bool(connection.get_execution_options().get("writes"))


def reason_of(error: Exception) -> str:
    """In one line, without the statement."""
    return str(getattr(error, "orig", error)).strip().partition("\n")[0].removesuffix(".")
