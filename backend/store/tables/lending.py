"""The templates that idle room is lent to, and the environments that run from them."""

from datetime import datetime

from pydantic import BaseModel
from sqlmodel import Field

from backend.protocol.commands import CommandOrder
from backend.protocol.lending import LentWalls
from backend.protocol.spec import Spec
from backend.store.columns import document, flag, id_of, own_id, texts
from backend.store.tables.base import Table, index_until

NOBODY = "nobody"
"""The id of the account that owns every lent environment, and its lease."""


class Terms(BaseModel, frozen=True):
    grace_seconds: int
    rest_seconds: int
    walls: LentWalls


class Template(Table, table=True):
    """One that is replaced gets a new id, so that what runs from the old one is known by that."""

    id: str = own_id()
    name: str = Field(unique=True)
    spec: Spec = document(Spec)
    order: CommandOrder = document(CommandOrder)
    secrets: list[str] = texts()
    """Which of its command's variables."""
    terms: Terms = document(Terms)
    machines: list[str] = texts()
    """By name. Without any, all."""
    most: int | None = None
    created_at: datetime


class Loan(Table, table=True):
    """One lent environment, which has one start. It may outlive its template."""

    __table_args__ = (index_until("ix_loan_present", "ended_at", "machine_id"),)

    environment_id: str = Field(primary_key=True, foreign_key="environment.id")
    template_id: str = Field(index=True)
    machine_id: str = id_of("machine")
    command_id: str
    terms: Terms = document(Terms)
    failures_before: int
    """Of its template on that machine, in a row."""
    was_recalled: bool = flag()
    created_at: datetime
    ended_at: datetime | None = Field(default=None, index=True)


class Pause(Table, table=True):
    """A template starts nothing on a machine until then: after a failure, or a recall."""

    template_id: str = Field(primary_key=True)
    machine_id: str = Field(primary_key=True)
    until: datetime
    failures: int = 0
    detail: str = ""
    """Of the last failure."""
