"""What a creation with an Idempotency-Key was answered."""

from datetime import datetime

from sqlalchemy import UniqueConstraint
from sqlmodel import Field

from backend.store.columns import id_of, own_id
from backend.store.tables.base import Table


class Receipt(Table, table=True):
    __table_args__ = (UniqueConstraint("person_id", "key"),)

    id: str = own_id()
    person_id: str = id_of("person")
    key: str
    request_digest: str
    answer: str
    """As JSON."""
    expires_at: datetime = Field(index=True)
