"""Runs on the connection that `backend.store.schema` hands over."""

from typing import Any, Literal

from alembic import context
from sqlalchemy import Enum, TypeDecorator

from backend.store.tables import Table


def _plain_type(kind: str, item: Any, _context: object) -> str | Literal[False]:
    """A migration must outlive our own column types, so it is written with SQLAlchemy's."""
    if kind == "type" and isinstance(item, Enum):
        return f"sa.String(length={item.length})"
    if kind == "type" and isinstance(item, TypeDecorator):
        return f"sa.{item.impl!r}"
    return False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Table.metadata,
    render_as_batch=True,
    render_item=_plain_type,
)
with context.begin_transaction():
    context.run_migrations()
