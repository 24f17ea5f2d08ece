"""Writes the audit log. An entry is written in the same transaction as the change it describes."""

from sqlmodel import Session, func, insert, select

from backend.protocol.names import one_line
from backend.services.core.actors import Actor, Origin
from backend.services.core.lab import Lab
from backend.store.tables import AuditEntry, Topic

SIGN_IN = "sign-in"

_LONGEST_TEXT = 2000
_INSERT = insert(AuditEntry)

_LATEST_CHANGE = select(
    select(func.max(Topic.revision)).scalar_subquery(),
    select(func.max(AuditEntry.id)).scalar_subquery(),
)


def record(
    lab: Lab, session: Session, actor: Actor, action: str, subject: str = "", detail: str = ""
) -> None:
    if actor.environment:
        detail = f'{detail} With the credential of "{actor.environment.name}".'.strip()
    record_for(lab, session, actor.name, actor.origin, action, subject, detail)


def record_for(
    lab: Lab,
    session: Session,
    who: str,
    origin: Origin,
    action: str,
    subject: str = "",
    detail: str = "",
) -> None:
    """Record an action of someone who is not signed in."""
    subject, detail = (one_line(text)[:_LONGEST_TEXT] for text in (subject, detail))
    entry = {"at": lab.now(), "actor": who, "action": action, "subject": subject, "detail": detail}
    session.connection().execute(_INSERT, entry | {"way": origin.way, "address": origin.address})


def has_signed_in_from(session: Session, name: str, address: str) -> bool:
    sign_ins = select(AuditEntry.id).filter_by(actor=name, address=address, action=SIGN_IN)
    return session.exec(sign_ins.limit(1)).first() is not None


def latest_change(session: Session) -> object:
    """Every change that matters announces a topic or is audited, and so gives another value."""
    return session.connection().execute(_LATEST_CHANGE).one()
