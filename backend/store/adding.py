"""Rows of numbers that are added to, in words that SQLite and PostgreSQL share."""

import functools
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table


def add_to(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Each has all columns, in their order. One whose key is there already is added to that."""
    if rows:
        mark = "?" if connection.dialect.paramstyle == "qmark" else "%s"
        connection.exec_driver_sql(_statement(table, mark), list(rows))


@functools.cache
def _statement(table: Table, mark: str) -> str:
    """As text, since SQLAlchemy would compile an upsert anew for each call."""
    names = [column.name for column in table.columns]
    key = [column.name for column in table.primary_key]
    sums = (f"{name} = {table.name}.{name} + excluded.{name}" for name in names if name not in key)
    return (
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({', '.join(mark for _ in names)}) "
        f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {', '.join(sums)}"
    )
