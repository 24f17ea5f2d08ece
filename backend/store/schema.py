"""Brings a database up to this program's schema."""

from functools import cache

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection
from sqlalchemy.exc import DatabaseError

from backend.store.database import BrokenReferences, Database


class UnusableDatabase(Exception):
    """Its text is the reason, as the end of a sentence."""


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


def upgrade(database: Database) -> None:
    """All migrations in one transaction, so processes that start together take turns."""
    try:
        with database.alter() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
            if current is not None and current not in revisions():
                raise UnusableDatabase(
                    f"a newer Labyard wrote it (schema {current}). Run that one."
                )
            if current != revisions()[0]:
                command.upgrade(alembic_config(connection), "head")
    except BrokenReferences:
        raise UnusableDatabase("some of its rows refer to rows that it lacks.") from None
    except DatabaseError as error:
        raise UnusableDatabase(f"{error.orig}.") from error
