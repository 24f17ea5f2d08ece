"""Keeps reports small: a boot log goes only when it has changed, and only a few at once."""

from collections.abc import Sequence

from backend.protocol.messages import StartReport
from backend.protocol.quantities import KIB

_MOST_BYTES = 320 * KIB


class BootLogs:
    def __init__(self) -> None:
        self._delivered: dict[str, str] = {}

    def trimmed(self, starts: Sequence[StartReport]) -> tuple[StartReport, ...]:
        room, going = _MOST_BYTES, set()
        # The portal reads nothing more of a start once it has ended.
        for start in sorted(starts, key=lambda one: not one.observed.has_ended):
            size = len(start.boot_log.encode())
            if start.boot_log != self._delivered.get(start.id) and size <= room:
                room -= size
                going.add(start.id)
        return tuple(
            one if one.id in going else one.model_copy(update={"boot_log": ""}) for one in starts
        )

    def have_arrived(self, sent: Sequence[StartReport]) -> None:
        self._delivered = {one.id: one.boot_log or self._delivered.get(one.id, "") for one in sent}
