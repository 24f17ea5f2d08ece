"""People's starts wait for the lent environments that were recalled to make room for them."""

import time
from collections.abc import Mapping

from agent.starts import Start
from backend.protocol.messages import Orders, Wanted

# One that hangs as it stops must not shut the machine.
SECONDS_BEYOND_ITS_GRACE = 30.0


class GivingWay:
    def __init__(self) -> None:
        self._deadlines: dict[str, float] = {}

    def is_under_way(self, orders: Orders, starts: Mapping[str, Start]) -> bool:
        now = time.monotonic()
        self._deadlines = {
            one.id: self._deadlines.get(one.id)
            or now + one.loan.grace_seconds + SECONDS_BEYOND_ITS_GRACE
            for one in orders.starts
            if one.loan and one.wanted is Wanted.STOPPED
            if not (one.id in starts and starts[one.id].has_ended)
        }
        return any(now < deadline for deadline in self._deadlines.values())
