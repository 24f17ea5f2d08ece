"""Notifies people of machines' alarms, and admins of a failed backup.

Nobody reads the output of a nightly backup job. Its failure is recorded in a file, because the
database may be the cause.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from sqlmodel import Session

from backend.protocol.usage import Alarm
from backend.services.accounts import account_status
from backend.services.accounts.notifications import earlier, notify, notify_admins
from backend.services.core import Lab, data_folder
from backend.services.fleet import allocations
from backend.store.tables import Machine, Start

_FILE_NAME = "backup-failure.txt"
_SECONDS_BETWEEN_CHECKS = 30


def record(lab: Lab, session: Session, machine: Machine, alarms: Sequence[Alarm]) -> None:
    """Notify of each alarm once, although every report repeats it, also after an agent restart."""
    for alarm in alarms:
        once = f"{alarm.start_id}:{alarm.at:%Y-%m-%dT%H}"
        its_start = (Start.id == alarm.start_id, Start.machine_id == machine.id)
        for allocation in allocations.present(session, *its_start):
            if earlier(session, allocation.owner, alarm.topic, once):
                continue
            for_admins = (
                f'Environment "{allocation.full_name}" on "{machine.name}": {alarm.text} '
                f"{alarm.for_admins}"
            )
            admins = account_status.admins(lab, session)
            for admin in admins:
                subject = f'Environment "{allocation.full_name}" {alarm.subject}'
                notify(lab, session, admin, alarm.topic, subject, for_admins, once=once)
            if allocation.owner.id not in {admin.id for admin in admins}:
                subject, text = (
                    f'Environment "{allocation.name}" {alarm.subject}',
                    f'Environment "{allocation.name}": {alarm.text}',
                )
                notify(lab, session, allocation.owner, alarm.topic, subject, text, once=once)


def record_backup_failure(folder: Path, reason: str) -> None:
    with suppress(OSError):  # The drive may be full.
        if data_folder.has_had_a_lab(folder):
            text = f"The backup of {datetime.now(UTC):%Y-%m-%d %H:%M} UTC failed. {reason}\n"
            (folder / _FILE_NAME).write_text(text)


def clear_backup_failure(folder: Path) -> None:
    (folder / _FILE_NAME).unlink(missing_ok=True)


def last_backup_failure(folder: Path) -> str | None:
    """Return why the latest backup failed, or None if it succeeded."""
    try:
        text = (folder / _FILE_NAME).read_text(errors="replace").strip()
    except FileNotFoundError:
        return None
    return text or "The latest backup failed, and the drive was too full to record the reason."


async def watch_backups(lab: Lab) -> None:
    await lab.repeat(_report_failure, _SECONDS_BETWEEN_CHECKS, "A failed backup was not reported")


def _report_failure(lab: Lab) -> None:
    if not (failure := last_backup_failure(lab.folder)):
        return
    with lab.database.write() as session:
        text = f"{failure}\nAfter you have fixed the cause, run: labyard-server backup"
        once = hashlib.sha256(failure.encode()).hexdigest()[:16]
        notify_admins(lab, session, "backup-failed", "The lab's backup failed", text, once=once)
