"""Admins search the audit log."""

from datetime import datetime

from pydantic import BaseModel, Field
from sqlmodel import col, or_, select

from backend.protocol.names import one_line
from backend.services.accounts.person_records import name_from
from backend.services.core import Actor, Lab, Request, paging
from backend.services.core.paging import Page, PageRequest
from backend.store.expressions import contains
from backend.store.tables import AuditEntry


class Search(Request):
    actor: str | None = Field(default=None, max_length=256)
    text: str | None = Field(default=None, max_length=256)
    before: int | None = Field(default=None, ge=0, lt=2**63)
    """List only the entries that are older than the one with this ID."""


class AuditView(BaseModel):
    id: int
    at: datetime
    actor: str
    action: str
    subject: str
    detail: str
    way: str
    address: str


def search(lab: Lab, actor: Actor, asked: Search, request: PageRequest) -> Page[AuditView]:
    """List the matching entries, the newest first."""
    actor.must_be_admin("read the audit log")
    query = select(AuditEntry)
    if asked.actor:
        query = query.where(AuditEntry.actor == name_from(lab, asked.actor))
    if asked.before is not None:
        query = query.where(col(AuditEntry.id) < asked.before)
    if asked.text:
        entry, text = AuditEntry, one_line(asked.text)
        columns = (entry.actor, entry.action, entry.subject, entry.detail, entry.address)
        query = query.where(or_(*(contains(column, text) for column in columns)))
    with lab.database.read() as session:
        page = paging.fetch(session, query, request, [col(AuditEntry.id).desc()])
        return page.with_items(AuditView.model_validate(row, from_attributes=True) for row in page)
