"""Environments, waiting for them, and the trash. `owner` defaults to the caller."""

import math
import time
from collections.abc import Callable, Collection, Sequence

from typing_extensions import Unpack

from labyard.calls.base import SECONDS_FOR_A_RESTART, Body, Calls, segment
from labyard.errors import DidNotStart, LabyardError, Refused, Unreachable
from labyard.fields import (
    Duration,
    EnvironmentFields,
    ExtensionFields,
    ResizeFields,
    StartFields,
    StartupFields,
    Time,
)
from labyard.models import Deleted, Environment, Jupyter, PastEvent, Trashed, Undeleted

_SETTLED_STATES = ("running", "stopped", "failed")
# This is shorter than the usual timeout of a proxy.
_POLL_SECONDS = 25

OnChange = Callable[[Environment], None]


class EnvironmentCalls(Calls):
    def create(
        self, name: str, *, idempotency_key: str | None = None, **fields: Unpack[EnvironmentFields]
    ) -> Environment:
        """Create an environment, and return once it is placed or queued. Then call `wait`.

        If no response comes, this retries without creating a duplicate. Your own `idempotency_key`
        also prevents a duplicate from another run of your program, for one day.
        """
        body = {"name": name, **fields}
        return Environment.of(self._connection.create("/environments", body, idempotency_key))

    def environments(
        self, *, everyone: bool = False, owner: str | None = None
    ) -> list[Environment]:
        return self._list(Environment, "/environments", everyone=everyone, owner=owner)

    def environment(self, name: str, *, owner: str | None = None) -> Environment:
        return self._on_env("GET", name, "", owner)

    def boot_log(self, name: str, *, owner: str | None = None) -> str:
        """Return the end of a VM's console output."""
        path = f"/environments/{segment(name)}/boot-log"
        return str(self._call("GET", path, owner=owner)["text"])

    def history(self, name: str, *, owner: str | None = None) -> list[PastEvent]:
        """Return an environment's latest events, newest first."""
        reply = self._call("GET", f"/environments/{segment(name)}/events", owner=owner)
        return [PastEvent.of(event) for event in reply["items"]]

    def stop(
        self, name: str, *, owner: str | None = None, reason: str | None = None
    ) -> Environment:
        """Stop an environment. An owner other than the caller is notified of the `reason`."""
        return self._on_env("POST", name, "/stop", owner, {"reason": reason} if reason else None)

    def start(
        self, name: str, *, owner: str | None = None, **fields: Unpack[StartFields]
    ) -> Environment:
        """Start an environment. A new size also applies to later starts."""
        return self._on_env("POST", name, "/start", owner, fields)

    def resize(
        self,
        name: str,
        *,
        owner: str | None = None,
        restart: bool = False,
        **fields: Unpack[ResizeFields],
    ) -> Environment:
        """Resize an environment. Without `restart`, this may be refused as `needs_restart`."""
        return self._on_env("POST", name, "/resize", owner, {**fields, "restart": restart})

    def configure(
        self, name: str, *, unset: Sequence[str] = (), **fields: Unpack[StartupFields]
    ) -> Environment:
        """Change the variables, secrets or on-start command, from the environment's next start on.

        What you do not name stays. `unset` names the variables and secrets to take away.
        """
        return self._on_env("POST", name, "/configure", None, {**fields, "unset": list(unset)})

    def start_jupyter(self, name: str, *, owner: str | None = None) -> Jupyter:
        """Start JupyterLab unless it is running. Its port is on the environment's loopback."""
        return Jupyter.of(self._call("POST", f"/environments/{segment(name)}/jupyter", owner=owner))

    def extend(
        self, name: str, *, owner: str | None = None, **fields: Unpack[ExtensionFields]
    ) -> Environment:
        """Extend the guarantee by a `duration`, `until` a time, or by default by up to a day."""
        return self._on_env("POST", name, "/extend", owner, fields)

    def override(
        self, name: str, *, owner: str, until: Time, reason: str, time_zone: str | None = None
    ) -> Environment:
        """Shorten a guarantee, or extend it past a quota. For admins."""
        body = {"until": until, "reason": reason, "time_zone": time_zone}
        return self._on_env("POST", name, "/override", owner, body)

    def delete(
        self,
        name: str,
        *,
        owner: str | None = None,
        reason: str | None = None,
        purge: bool = False,
        cancel_reservations: bool = False,
    ) -> Deleted:
        """Stop an environment and move it to the trash, or with `purge` delete it permanently.

        Reservations that would start it remain, unless `cancel_reservations` is set. The reply's
        `kept_reservations` lists them.
        """
        path = f"/environments/{segment(name)}"
        how = {"purge": purge, "cancel_reservations": cancel_reservations}
        return Deleted.of(self._call("DELETE", path, None, owner=owner, reason=reason, **how))

    def queue(self) -> list[Environment]:
        return self._list(Environment, "/queue")

    def set_priority(self, name: str, priority: int, *, owner: str | None = None) -> Environment:
        return self._on_env("PUT", name, "/priority", owner, {"priority": priority})

    def share(
        self, name: str, person: str, *, duration: Duration | None = None, understood: bool = False
    ) -> Environment:
        """Share an environment. Without `understood`, a `needs_consent` refusal lists the risks."""
        body = {"person": person, "duration": duration, "understood": understood}
        return self._on_env("POST", name, "/shares", None, body)

    def unshare(self, name: str, person: str, *, owner: str | None = None) -> None:
        self._call("DELETE", f"/environments/{segment(name)}/shares/{segment(person)}", owner=owner)

    def hand_over(
        self, name: str, person: str, *, owner: str, new_name: str | None = None
    ) -> Environment:
        return self._on_env("POST", name, "/hand-over", owner, {"person": person, "name": new_name})

    def _on_env(
        self, method: str, name: str, verb: str, owner: str | None, body: Body = None
    ) -> Environment:
        path = f"/environments/{segment(name)}{verb}"
        return Environment.of(self._call(method, path, body, owner=owner))

    def wait(
        self,
        environment: Environment,
        *,
        timeout: float | None = None,
        on_change: OnChange = lambda _: None,
    ) -> Environment | None:
        """Wait until a start, stop, resize or deletion is over. Return None after a deletion.

        Raises DidNotStart if a start fails, and TimeoutError after `timeout` seconds.
        """
        now = self._follow(environment, _SETTLED_STATES, timeout, on_change)
        is_to_run = environment.state in ("waiting", "starting") or environment.resizing
        if is_to_run and not (now and now.state == "running"):
            reason = (now.detail or "It was stopped.") if now else "It was deleted."
            raise DidNotStart(f'Environment "{environment.name}" did not start. {reason}')
        return now

    def wait_until(
        self,
        environment: Environment,
        state: str,
        *,
        timeout: float | None = None,
        on_change: OnChange = lambda _: None,
    ) -> Environment:
        """Wait for a state, whatever causes it, such as a reservation or a colleague.

        Raises DidNotStart if the environment fails, and LabyardError if it is deleted.
        """
        now = self._follow(environment, (state, "failed"), timeout, on_change)
        if now is None:
            raise LabyardError(
                f'Environment "{environment.name}" was deleted before it was {state}.'
            )
        if now.state != state:
            raise DidNotStart(f'Environment "{now.name}" did not start. {now.detail}')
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
                raise TimeoutError(
                    f'Environment "{now.name}" is still {now.state} after {timeout:g} s.'
                )
            try:
                seconds = min(left, _POLL_SECONDS)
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

    def trash(
        self,
        name: str | None = None,
        *,
        owner: str | None = None,
        everyone: bool = False,
        machine: str | None = None,
        runs: bool | None = None,
        limit: int | None = None,
    ) -> list[Trashed]:
        """List the trash, newest first. `runs` selects finished runs' disks, or all others."""
        query = {"owner": owner, "everyone": everyone, "machine": machine, "runs": runs}
        return self._first(Trashed, "/trash", limit, name=name, **query)

    def undelete(
        self,
        name: str,
        *,
        owner: str | None = None,
        new_name: str | None = None,
        trash_id: str | None = None,
    ) -> Undeleted:
        """Restore the newest environment of that name, or the one with that id, as stopped.

        This is refused as `still_stopping` until the deletion is over, and as `name_taken` if the
        name is in use again and no `new_name` is given.
        """
        path, body = f"/trash/{segment(name)}/undelete", {"name": new_name}
        return Undeleted.of(self._call("POST", path, body, owner=owner, id=trash_id))

    def purge(
        self,
        name: str,
        *,
        owner: str | None = None,
        trash_id: str | None = None,
        reason: str | None = None,
    ) -> int:
        """Permanently delete all disks of that name in the trash, or the one with that id.

        Returns their number. An environment that has not been deleted is never touched.
        """
        path = f"/trash/{segment(name)}"
        return int(self._call("DELETE", path, owner=owner, id=trash_id, reason=reason)["purged"])

    def empty_trash(
        self,
        *,
        owner: str | None = None,
        everyone: bool = False,
        machine: str | None = None,
        runs: bool | None = None,
        reason: str | None = None,
    ) -> int:
        """Permanently delete what `trash` lists for the same arguments. Return the number."""
        query = {"owner": owner, "everyone": everyone, "machine": machine, "runs": runs}
        return int(self._call("POST", "/trash/empty", None, **query, reason=reason)["purged"])
