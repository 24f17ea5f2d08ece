"""The hold after a restore. The database may be out of date, so machines get no desired state."""

from datetime import datetime

from sqlmodel import Session, col, delete, func, select, update

from backend.services.core import topics
from backend.services.core.errors import Unavailable
from backend.store.tables import KeyValue, Machine, ReportedDisk, Run, Source

ON_HOLD = "It is on hold, because the lab was restored. See: labyard admin restored"

_FACT = "restored_from"
_UNCONFIRMED = "access_unconfirmed"
_DIRECTORY_UNREAD = "directory_unread"
_LAST_RUN = "last_restored_run"
_DOUBTS = select(KeyValue.name).where(
    (KeyValue.name == _UNCONFIRMED) | (KeyValue.name == _DIRECTORY_UNREAD)
)


def begin(session: Session, backed_up_at: datetime) -> None:
    session.merge(KeyValue(name=_FACT, value=backed_up_at.isoformat()))
    last_id = session.exec(select(func.max(Run.id))).one()
    session.merge(KeyValue(name=_LAST_RUN, value=str(last_id or 0)))
    present = update(Machine).where(col(Machine.retired_at).is_(None))
    session.exec(present.values(is_on_hold=True, has_listed=False))
    session.exec(delete(ReportedDisk))


def backed_up_at(session: Session) -> datetime | None:
    """Return the backup's time until the restore is first accepted. No step runs before that."""
    fact = session.get(KeyValue, _FACT)
    return datetime.fromisoformat(fact.value) if fact else None


def last_run(session: Session) -> int:
    """The id of the newest run in the backup, or 0. Later ones were submitted after the restore."""
    fact = session.get(KeyValue, _LAST_RUN)
    return int(fact.value) if fact else 0


def doubt_access(session: Session) -> None:
    for name in (_UNCONFIRMED, _DIRECTORY_UNREAD):
        session.merge(KeyValue(name=name, value=""))


def is_access_unconfirmed(session: Session) -> bool:
    """Whether the backup's blocks, passwords and rights may have been changed since."""
    return _UNCONFIRMED in session.scalars(_DOUBTS).all()


def confirm_access(session: Session) -> None:
    session.exec(delete(KeyValue).where(col(KeyValue.name) == _UNCONFIRMED))


def must_allow_sign_in(session: Session) -> None:
    if is_access_unconfirmed(session):
        raise Unavailable(
            "The lab was restored from a backup, and you can sign in once an admin has finished "
            "that. Your environments keep running. Admins can sign in with: labyard-server "
            "sign-in-link NAME",
            "being_restored",
        )


def doubted_sources(session: Session) -> set[Source]:
    """The groups and rights of people from these sources may still be those of the backup."""
    names = session.scalars(_DOUBTS).all()
    return set(Source) if _UNCONFIRMED in names else {Source.DIRECTORY} if names else set()


def note_directory_read(session: Session) -> None:
    if fact := session.get(KeyValue, _DIRECTORY_UNREAD):
        session.delete(fact)
        topics.announce(session, topics.ALL_MACHINES)


def let_time_go_on(session: Session) -> None:
    session.exec(delete(KeyValue).where(col(KeyValue.name) == _FACT))
