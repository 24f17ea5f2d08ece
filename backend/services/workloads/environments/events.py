"""An environment's history: its starts, people's actions, its owner's warnings and its boot log."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from pydantic import BaseModel
from sqlmodel import Session, col, select

from backend.protocol.messages import Observed
from backend.services.core import Actor, Lab, paging
from backend.services.core.paging import WHOLE, Page, PageRequest, sortable_time
from backend.services.workloads.environments import records
from backend.store.tables import AuditEntry, BootLog, Machine, Notification, Start

MOST = 200

_ACTION_TEXTS = {
    "create": "asked for it",
    "start": "asked for a start",
    "stop": "asked for a stop",
    "extend": "extended it",
    "override": "set the end of its guarantee",
    "resize": "resized it",
    "configure": "changed its configuration",
    "priority": "changed its priority",
    "share": "shared it",
    "port-share": "shared a port",
    "port-unshare": "stopped sharing a port",
    "setup": "asked for its set-up again",
    "unshare": "ended a share",
    "move": "moved it",
    "snapshot": "asked for a snapshot",
    "snapshot-delete": "deleted a snapshot",
    "snapshot-share": "shared a snapshot",
    "snapshot-unshare": "ended the share of a snapshot",
    "restore": "asked for a restore",
    "restore-cancel": "cancelled the restore",
    "restored": "restored it",
    "recover": "recovered it from a snapshot",
    "delete": "deleted it",
    "undelete": "brought it back from the trash",
}
# Notifications on other topics repeat what a start or the audit log says.
_WARNINGS = ("idle", "guarantee-ending", "stop-coming", "stop-withdrawn", "maintenance", "retiring")


class EventView(BaseModel):
    at: datetime
    what: str
    """`placed`, `running`, `stopped`, `failed`, `memory`, `notice`, or what someone did."""
    text: str
    why: str = ""


def listing(
    lab: Lab, actor: Actor, name: str, owner: str | None, request: PageRequest = WHOLE
) -> Page[EventView]:
    """List the latest events, the newest first."""
    with lab.database.read() as session:
        record = records.find(lab, session, actor, name, owner)
        query = select(Start, Machine.name).join(Machine)
        query = query.where(Start.environment_id == record.environment.id)
        starts = session.exec(query.order_by(col(Start.created_at).desc()).limit(MOST)).all()
        events = [
            *_actions(session, record),
            *(event for start, machine in reversed(starts) for event in _of_start(start, machine)),
            *_warnings(session, [start.id for start, _ in starts]),
        ]
    latest = sorted(events, key=lambda event: event.at)[::-1][:MOST]
    return paging.of_computed(latest, request, lambda row: sortable_time(row.at), descending=True)


def _actions(session: Session, record: records.Record) -> list[EventView]:
    actions = {f"environment.{verb}": verb for verb in _ACTION_TEXTS}
    query = select(AuditEntry).where(
        AuditEntry.subject == record.full_name,
        col(AuditEntry.action).in_(actions),
        # An earlier environment may have had the same name.
        AuditEntry.at >= record.environment.created_at,
    )
    return [
        EventView(
            what=(verb := actions[entry.action]),
            # The audit entry is written after the placement, because it names the machine.
            at=record.environment.created_at if verb == "create" else entry.at,
            text=f"{'Labyard' if entry.way == 'clock' else entry.actor} {_ACTION_TEXTS[verb]}.",
            why=entry.detail,
        )
        for entry in session.exec(query.order_by(col(AuditEntry.id).desc()).limit(MOST)).all()[::-1]
    ]


def _of_start(start: Start, machine: str) -> Iterator[EventView]:
    text = f'It was placed on "{machine}".'
    yield EventView(at=start.created_at, what="placed", text=text, why=start.placement)
    if start.ran_at:
        yield EventView(at=start.ran_at, what="running", text="It began to run.", why=start.warning)
    for notice in start.inside.notices if start.inside else ():
        if notice.topic == "memory" and notice.at:
            yield EventView(at=notice.at, what="memory", text=notice.text)
    if start.ended_at:
        what = "failed" if start.observed is Observed.FAILED else "stopped"
        why = f"{start.stopped_for} {start.detail}".strip()
        yield EventView(at=start.ended_at, what=what, text=f"It {what}.", why=why)


def _warnings(session: Session, start_ids: list[str]) -> list[EventView]:
    query = select(Notification).where(col(Notification.start_id).in_(start_ids))
    query = query.where(col(Notification.topic).in_(_WARNINGS))
    return [
        EventView(at=sent.created_at, what="notice", text=f"{sent.subject}.", why=sent.text)
        for sent in session.exec(query.order_by(col(Notification.id).desc()).limit(MOST))
    ]


class BootLogView(BaseModel):
    text: str
    """The console output of the latest start that began to boot. Empty for a container."""


def show_boot_log(lab: Lab, actor: Actor, name: str, owner: str | None = None) -> BootLogView:
    with lab.database.read() as session:
        environment = records.find(lab, session, actor, name, owner).must_allow("enter").environment
        log = session.get(BootLog, environment.id)
        return BootLogView(text=log.text if log else "")


def record_boot_logs(session: Session, texts: Mapping[str, str]) -> None:
    """Store the console output in `texts`, whose keys are environment ids."""
    if texts:
        stored = session.exec(select(BootLog).where(col(BootLog.environment_id).in_(texts)))
        logs = {log.environment_id: log for log in stored}
        for environment_id, text in texts.items():
            log = logs.get(environment_id) or BootLog(environment_id=environment_id, text="")
            log.text = text
            session.add(log)
