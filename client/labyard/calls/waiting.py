"""Waiting for an environment, by long polls that each end with its next step."""

import math
import time
from collections.abc import Callable, Collection

from labyard.calls.base import SECONDS_FOR_A_RESTART, Calls, segment
from labyard.errors import DidNotStart, LabyardError, Refused, Unreachable
from labyard.models import Environment

_AT_REST = ("running", "stopped", "failed")
# Less than proxies usually allow a request.
_SECONDS_OF_A_POLL = 25

OnChange = Callable[[Environment], None]


class WaitingCalls(Calls):
    def wait(
        self,
        environment: Environment,
        *,
        timeout: float | None = None,
        on_change: OnChange = lambda _: None,
    ) -> Environment | None:
        """Wait out the start, stop, resize or deletion that it is in. None once it is gone.

        Raises DidNotStart if a start comes to nothing, and TimeoutError after `timeout` seconds.
        """
        now = self._follow(environment, _AT_REST, timeout, on_change)
        is_to_run = environment.state in ("waiting", "starting") or environment.resizing
        if is_to_run and not (now and now.state == "running"):
            reason = (now.detail or "It was stopped.") if now else "It was deleted."
            raise DidNotStart(f"{environment.name} did not start. {reason}")
        return now

    def wait_until(
        self,
        environment: Environment,
        state: str,
        *,
        timeout: float | None = None,
        on_change: OnChange = lambda _: None,
    ) -> Environment:
        """Whoever brings it about: a reservation may start it, and a colleague stop it.

        Raises DidNotStart if it has failed, and LabyardError if it is deleted.
        """
        now = self._follow(environment, (state, "failed"), timeout, on_change)
        if now is None:
            raise LabyardError(f"{environment.name} was deleted before it was {state}.")
        if now.state != state:
            raise DidNotStart(f"{now.name} did not start. {now.detail}")
        return now

    def _follow(
        self, now: Environment, states: Collection[str], timeout: float | None, on_change: OnChange
    ) -> Environment | None:
        path, tag, silent_since = f"/environments/{segment(now.name)}", None, None
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        on_change(now)
        while now.state not in states or now.resizing:
            left = deadline - time.monotonic()
            if left < 0:
                raise TimeoutError(f"{now.name} is still {now.state} after {timeout:g} s.")
            try:
                seconds = min(left, _SECONDS_OF_A_POLL)
                raw, tag = self._connection.changed(path, tag, seconds, owner=now.owner)
                silent_since = None
            except Refused as refusal:
                if refusal.code == "not_found":
                    return None
                raise
            except Unreachable:
                raw, tag, silent_since = None, None, silent_since or time.monotonic()
                if time.monotonic() - silent_since > SECONDS_FOR_A_RESTART:
                    raise
            if raw:
                before, now = now, Environment.of(raw)
                if now != before:
                    on_change(now)
            # Without a tag the portal answers at once. A proxy may have dropped it.
            time.sleep(0.02 if tag else 0.5)
        return now
