"""Records when each person is guaranteed more than their portion of the lab, and warns them.

Leases cannot tell that afterwards: they are resized, and they lose and regain their guarantee.
"""

from datetime import datetime, timedelta

from sqlmodel import Session, col, delete, or_, select

from backend.allocator.calendar import moment, tick
from backend.allocator.portion import Portion
from backend.protocol.amounts import LONGEST
from backend.protocol.quantities import show_duration
from backend.protocol.spec import WHOLE_GPU
from backend.services.accounts.notifications import notify, when
from backend.services.catalog.quota_rules import Quotas
from backend.services.core import Lab, topics
from backend.store.expressions import json_length, total, unindexed
from backend.store.tables import NOBODY, LargeHold, Lease, Notification, Person

_TOPIC = "lab-portion"
_WARNING = timedelta(days=1)


def record(lab: Lab, session: Session) -> None:
    """A hold's end is that of its guarantees, so it stays right while the portal is down."""
    now, quotas = lab.now(), Quotas(lab, session)
    lasting = session.exec(select(LargeHold).where(LargeHold.ends_at > now))
    open_holds = {hold.person_id: hold for hold in lasting}
    for person_id in open_holds.keys() | _large_holders(lab, session, quotas):
        person, hold = session.get_one(Person, person_id), open_holds.get(person_id)
        portion = quotas.present_portion(person)
        spans = portion.spans_above() if portion else []
        span = next((span for span in spans if span[0] <= tick(now) < span[1]), None)
        if not (portion and span):
            if hold:
                _set_end(session, hold, now)
            continue
        if not hold:
            session.exec(delete(LargeHold).where(col(LargeHold.ends_at) < now - 2 * LONGEST))
            hold = LargeHold(person_id=person_id, starts_at=moment(span[0]), ends_at=now)
            session.add(hold)
        _set_end(session, hold, moment(span[1]))
        _warn(lab, session, person, portion)


def _set_end(session: Session, hold: LargeHold, end: datetime) -> None:
    if hold.ends_at != end:
        hold.ends_at = end
        topics.announce(session, topics.QUOTAS)


def _large_holders(lab: Lab, session: Session, quotas: Quotas) -> set[str]:
    """Find candidates quickly. This counts a reservation and the environments in it twice."""
    gpu_millis = json_length(Lease.cards) * WHOLE_GPU
    held = {
        "cpu_millis": Lease.cpu_millis,
        "memory_bytes": Lease.memory_bytes,
        "gpu_millis": gpu_millis,
    }
    is_large = (
        total(held[what]) > whole * quotas.least_percent / 100
        for what, whole in quotas.lab_totals.items()
    )
    guaranteed = (
        select(person_id := unindexed(Lease.person_id))
        .where(col(Lease.released_at).is_(None), person_id != NOBODY)
        .where(Lease.starts_at <= lab.now(), Lease.guaranteed_until > lab.now())
    )
    return set(session.exec(guaranteed.group_by(person_id).having(or_(*is_large))))


def _warn(lab: Lab, session: Session, person: Person, portion: Portion) -> None:
    now, lead = lab.now(), min(_WARNING, portion.longest / 4)
    # What is left of the limit may outlast the present guarantees, which renew themselves.
    if (left := portion.longest - portion.time_above(tick(now))) > lead or left <= timedelta(0):
        return
    warnings = select(Notification.id).where(
        Notification.person_id == person.id, Notification.topic == _TOPIC
    )
    if session.exec(warnings.where(Notification.created_at > now - portion.longest)).first():
        return
    text = (
        f"You hold a large part of the lab, and {portion.in_words()}. From "
        f"{when(lab, person, now + left)}, guarantees above that part are not renewed or "
        "extended. Your environments then keep running on borrowed resources. One is stopped only "
        f"if someone else needs its resources, with {show_duration(lab.settings.leases.notice)} "
        "of notice, and it keeps its files. If you need a longer guarantee, ask an admin for an "
        "exception."
    )
    notify(
        lab,
        session,
        person,
        _TOPIC,
        "You will soon reach the time limit for holding a large part of the lab",
        text,
    )
