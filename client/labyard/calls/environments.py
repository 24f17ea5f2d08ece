"""An `owner` says whose an environment is, if not the caller's."""

from collections.abc import Mapping
from typing import Any

from typing_extensions import Unpack

from labyard.calls.base import Calls, segment
from labyard.fields import Duration, EnvironmentFields, SizeFields, StartFields, Time
from labyard.models import Deleted, Environment, Jupyter, PastEvent


class EnvironmentCalls(Calls):
    def create(
        self, name: str, *, idempotency_key: str | None = None, **fields: Unpack[EnvironmentFields]
    ) -> Environment:
        """Returns once it has room, or waits for some. `wait` goes on until it runs.

        If no answer comes it asks again, and makes no second one. With an `idempotency_key` of
        your own, that holds for another run of your program too, within a day.
        """
        body = {"name": name, **fields}
        return Environment.of(self._connection.create("/environments", body, idempotency_key))

    def environments(
        self, *, everyone: bool = False, owner: str | None = None
    ) -> list[Environment]:
        return self._list(Environment, "/environments", everyone=everyone, owner=owner)

    def environment(self, name: str, *, owner: str | None = None) -> Environment:
        return self._on("GET", name, "", owner)

    def boot_log(self, name: str, *, owner: str | None = None) -> str:
        """The end of what a VM's console has shown."""
        path = f"/environments/{segment(name)}/boot-log"
        return str(self._call("GET", path, owner=owner)["text"])

    def history(self, name: str, *, owner: str | None = None) -> list[PastEvent]:
        """Its latest events, the newest first."""
        found = self._call("GET", f"/environments/{segment(name)}/events", owner=owner)
        return [PastEvent.of(one) for one in found["items"]]

    def stop(
        self, name: str, *, owner: str | None = None, reason: str | None = None
    ) -> Environment:
        """If it is someone else's, they are told, with the `reason`."""
        return self._on("POST", name, "/stop", owner, {"reason": reason} if reason else None)

    def start(
        self, name: str, *, owner: str | None = None, **fields: Unpack[StartFields]
    ) -> Environment:
        """A size that is given stays its size."""
        return self._on("POST", name, "/start", owner, fields)

    def resize(
        self,
        name: str,
        *,
        owner: str | None = None,
        restart: bool = False,
        **fields: Unpack[SizeFields],
    ) -> Environment:
        """Without `restart`, what cannot be done as it runs is refused as `needs_restart`."""
        return self._on("POST", name, "/resize", owner, {**fields, "restart": restart})

    def start_jupyter(self, name: str, *, owner: str | None = None) -> Jupyter:
        """Starts JupyterLab inside unless it runs. Its port is on the environment's loopback."""
        return Jupyter.of(self._call("POST", f"/environments/{segment(name)}/jupyter", owner=owner))

    def extend(
        self,
        name: str,
        *,
        owner: str | None = None,
        duration: Duration | None = None,
        until: Time | None = None,
        time_zone: str | None = None,
    ) -> Environment:
        """By a `duration`, `until` a time, or by as much of a day as there is."""
        body = {"duration": duration, "until": until, "time_zone": time_zone}
        return self._on("POST", name, "/extend", owner, body)

    def override(
        self, name: str, *, owner: str, until: Time, reason: str, time_zone: str | None = None
    ) -> Environment:
        """For admins. Sets the end of its guarantee: sooner than it was, or past a quota."""
        body = {"until": until, "reason": reason, "time_zone": time_zone}
        return self._on("POST", name, "/override", owner, body)

    def delete(
        self,
        name: str,
        *,
        owner: str | None = None,
        reason: str | None = None,
        purge: bool = False,
        cancel_reservations: bool = False,
    ) -> Deleted:
        """Stops it and moves it to the trash. With `purge` it is removed for good.

        Reservations that were to start it stay, and the answer's `kept_reservations` names them,
        unless `cancel_reservations` is set.
        """
        path = f"/environments/{segment(name)}"
        how = {"purge": purge, "cancel_reservations": cancel_reservations}
        return Deleted.of(self._call("DELETE", path, None, owner=owner, reason=reason, **how))

    def queue(self) -> list[Environment]:
        return self._list(Environment, "/queue")

    def set_priority(self, name: str, priority: int, *, owner: str | None = None) -> Environment:
        return self._on("PUT", name, "/priority", owner, {"priority": priority})

    def share(
        self, name: str, person: str, *, duration: Duration | None = None, understood: bool = False
    ) -> Environment:
        """Without `understood` it is refused as `needs_consent`, with what that would allow."""
        body = {"person": person, "duration": duration, "understood": understood}
        return self._on("POST", name, "/shares", None, body)

    def unshare(self, name: str, person: str, *, owner: str | None = None) -> None:
        self._call("DELETE", f"/environments/{segment(name)}/shares/{segment(person)}", owner=owner)

    def hand_over(
        self, name: str, person: str, *, owner: str, new_name: str | None = None
    ) -> Environment:
        return self._on("POST", name, "/hand-over", owner, {"person": person, "name": new_name})

    def _on(
        self,
        method: str,
        name: str,
        verb: str,
        owner: str | None,
        body: Mapping[str, Any] | None = None,
    ) -> Environment:
        path = f"/environments/{segment(name)}{verb}"
        return Environment.of(self._call(method, path, body, owner=owner))
