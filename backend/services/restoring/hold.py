"""After a restore the database may be behind the machines, so it orders them nothing."""

from datetime import datetime

from sqlmodel import Session, col, delete, func, select, update

from backend.store.columns import new_id
from backend.store.tables import Fact, Finding, Machine, Submission

ON_HOLD = "It is on hold, since the lab was restored. See: labyard admin restored"

_FACT = "restored_from"
_LAST_RUN = "last_restored_run"


def begin(session: Session, backed_up_at: datetime) -> None:
    session.merge(Fact(name=_FACT, value=backed_up_at.isoformat()))
    last_id = session.exec(select(func.max(Submission.id))).one()
    session.merge(Fact(name=_LAST_RUN, value=str(last_id or 0)))
    present = update(Machine).where(col(Machine.retired_at).is_(None))
    session.exec(present.values(is_on_hold=True, has_listed=False, stamp=new_id()))
    session.exec(delete(Finding))


def backed_up_at(session: Session) -> datetime | None:
    """Until the first acceptance. No pass is made before that."""
    fact = session.get(Fact, _FACT)
    return datetime.fromisoformat(fact.value) if fact else None


def last_run(session: Session) -> int:
    """The id of the newest run in the backup, or 0. Later ones were submitted after the restore."""
    fact = session.get(Fact, _LAST_RUN)
    return int(fact.value) if fact else 0


def let_time_go_on(session: Session) -> None:
    session.exec(delete(Fact).where(col(Fact.name) == _FACT))
