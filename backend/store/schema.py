"""Brings a database up to this program's schema."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection
from sqlalchemy.exc import DatabaseError

from backend.store.database import Database
from backend.store.engines import BrokenReferences, UnusableDatabase, reason_of


def alembic_config(connection: Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    config.set_main_option("file_template", "%%(rev)s_%%(slug)s")
    return config


@cache
def revisions() -> list[str]:
    """The newest first."""
    scripts = ScriptDirectory.from_config(alembic_config())
    return [step.revision for step in scripts.walk_revisions()]


def revision_of(connection: Connection) -> str | None:
    """None for an empty database."""
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in revisions():
        raise UnusableDatabase(f"a newer Labyard wrote it (schema {current}). Run that one.")
    return current


def is_empty(database: Database) -> bool:
    with refusing(), database.engine.connect() as connection:
        return revision_of(connection) is None


def upgrade(database: Database, first: Callable[[str], None] = lambda _: None) -> None:
    """All migrations in one transaction, so processes that start together take turns.

    Where there is something to migrate, `first` gets its revision, while nobody else can write.
    """
    with refusing(), database.alter() as connection:
        if (revision := revision_of(connection)) != revisions()[0]:
            if revision:
                first(revision)
            command.upgrade(alembic_config(connection), "head")


@contextmanager
def refusing() -> Iterator[None]:
    """Turns the database's errors into reasons."""
    try:
        yield
    except BrokenReferences:
        raise UnusableDatabase("some of its rows refer to rows that it lacks.") from None
    except DatabaseError as error:
        raise UnusableDatabase(f"{reason_of(error)}.") from error
