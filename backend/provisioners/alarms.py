"""Urgent news about starts, which the portal passes on to their owners and to admins."""

import logging
import threading
from collections.abc import Collection
from datetime import UTC, datetime

from backend.protocol.messages import StartOrder
from backend.protocol.usage import Alarm

log = logging.getLogger(__name__)


class Alarms:
    """An alarm is part of every report until it is cleared, or its start is forgotten."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._standing: dict[tuple[str, str], Alarm] = {}

    def add(self, order: StartOrder, topic: str, subject: str, text: str, for_admins: str) -> None:
        """The first alarm on a topic stays. `subject` follows the environment's name."""
        alarm = Alarm(
            start_id=order.id,
            topic=topic,
            subject=subject,
            text=text,
            for_admins=for_admins,
            at=datetime.now(UTC),
        )
        with self._lock:
            if self._standing.setdefault((order.id, topic), alarm) is alarm:
                log.warning("%s/%s %s. %s", order.owner.name, order.name, subject, for_admins)

    def clear(self, start_id: str, topic: str) -> None:
        with self._lock:
            self._standing.pop((start_id, topic), None)

    def keep_only(self, start_ids: Collection[str]) -> None:
        with self._lock:
            self._standing = {
                key: alarm for key, alarm in self._standing.items() if alarm.start_id in start_ids
            }

    def standing(self) -> tuple[Alarm, ...]:
        with self._lock:
            return tuple(self._standing.values())
