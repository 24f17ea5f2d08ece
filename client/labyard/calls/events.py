import time
from collections.abc import Generator
from typing import Any

from labyard.calls.base import SECONDS_FOR_A_RESTART, Calls
from labyard.errors import Refused, Unreachable
from labyard.models import Environment, Event, Gone, Notice, Reservation

_SUBJECTS: dict[str, type[Environment | Reservation | Gone | Notice]] = {
    "environment": Environment,
    "reservation": Reservation,
    "environment_gone": Gone,
    "reservation_gone": Gone,
    "notice": Notice,
}


class EventCalls(Calls):
    def events(self, *, everyone: bool = False) -> Generator[Event, None, None]:
        """Each environment and reservation as it is, then `ready`, then changes and notices.

        It outlasts a restart of the portal, and then tells what changed meanwhile. It raises
        Refused once the token no longer gets in.
        """
        told, last_id, silent_since = _Told(), "", None
        while True:
            try:
                told.begin()
                for kind, raw, id_now in self._connection.stream(
                    "/events", last_id, everyone=everyone
                ):
                    if kind == "refused":
                        raise Refused(raw)
                    last_id, silent_since = id_now, None
                    yield from told.news_in(kind, raw)
            except Unreachable:
                silent_since = silent_since or time.monotonic()
                if not told.is_ready or time.monotonic() - silent_since > SECONDS_FOR_A_RESTART:
                    raise
            time.sleep(0.5)


class _Told:
    """Makes one stream of several, each of which begins with all that there is."""

    def __init__(self) -> None:
        self.is_ready = False
        self._known: dict[tuple[str, str, str], Event] = {}
        self._missing: set[tuple[str, str, str]] = set()

    def begin(self) -> None:
        self._missing = set(self._known)

    def news_in(self, kind: str, raw: dict[str, Any]) -> list[Event]:
        event = Event(raw, kind, _SUBJECTS[kind].of(raw) if kind in _SUBJECTS else None)
        if kind == "ready":
            news = [
                gone
                for noun, owner, name in sorted(self._missing)
                for gone in self.news_in(f"{noun}_gone", {"owner": owner, "name": name})
            ]
            was_ready, self.is_ready = self.is_ready, True
            return news if was_ready else [*news, event]
        if isinstance(event.subject, Environment | Reservation | Gone):
            key = (kind.removesuffix("_gone"), event.subject.owner, event.subject.name)
            is_repeat = key in self._missing and self._known[key] == event
            self._missing.discard(key)
            self._known[key] = event
            if isinstance(event.subject, Gone):
                del self._known[key]
            if is_repeat:
                return []
        return [event]
