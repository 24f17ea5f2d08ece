"""The client's calls about time and rules. Fields are the API's, and a time may be a datetime."""

from collections.abc import Callable
from typing import Any

from labyard.connection import segment
from labyard.models import (
    Availability,
    CalendarEntry,
    Environment,
    Limit,
    Machine,
    Maintenance,
    Notice,
    Person,
    Preset,
    Quota,
    R,
    Reservation,
    Unsent,
)


class CalendarCalls:
    _call: Callable[..., Any]

    def availability(self, **fields: object) -> Availability:
        """What `create` would give, or with a `start`, `reserve`."""
        return Availability.of(self._call("POST", "/availability", fields))

    def reserve(self, name: str, **fields: object) -> Reservation:
        """It needs a `start`, and an `end` or a `duration`."""
        return Reservation.of(self._call("POST", "/reservations", {"name": name, **fields}))

    def reservations(self, *, everyone: bool = False) -> list[Reservation]:
        return self._list(Reservation, "/reservations", everyone="true" if everyone else None)

    def reservation(self, name: str, *, owner: str | None = None) -> Reservation:
        return Reservation.of(self._call("GET", f"/reservations/{segment(name)}", owner=owner))

    def change_reservation(
        self, name: str, *, owner: str | None = None, **fields: object
    ) -> Reservation:
        path = f"/reservations/{segment(name)}"
        return Reservation.of(self._call("PATCH", path, fields, owner=owner))

    def cancel_reservation(self, name: str, *, owner: str | None = None) -> None:
        self._call("DELETE", f"/reservations/{segment(name)}", owner=owner)

    def new_feed(self) -> str:
        """The address of your reservations as a calendar. The one before stops working."""
        return str(self._call("POST", "/me/feed")["url"])

    def revoke_feed(self) -> None:
        self._call("DELETE", "/me/feed")

    def extend(self, name: str, *, owner: str | None = None, **fields: object) -> Environment:
        """By a `duration`, `until` a time, or by as much of a day as there is."""
        path = f"/environments/{segment(name)}/extend"
        return Environment.of(self._call("POST", path, fields, owner=owner))

    def queue(self) -> list[Environment]:
        return self._list(Environment, "/queue")

    def set_priority(self, name: str, priority: int, *, owner: str | None = None) -> Environment:
        path = f"/environments/{segment(name)}/priority"
        return Environment.of(self._call("PUT", path, {"priority": priority}, owner=owner))

    def calendar(self, **span: object) -> list[CalendarEntry]:
        return self._list(CalendarEntry, "/calendar", **span)

    def set_time_zone(self, time_zone: str | None) -> Person:
        return Person.of(self._call("PUT", "/me/preferences", {"time_zone": time_zone}))

    def notices(self, *, unread: bool = False) -> list[Notice]:
        """The newest first."""
        return self._list(Notice, "/notices", unread="true" if unread else None)

    def mark_read(self, up_to: Notice) -> None:
        self._call("POST", "/notices/read", {"up_to": up_to.id})

    def outbox(self) -> list[Unsent]:
        return self._list(Unsent, "/outbox")

    def presets(self) -> list[Preset]:
        return self._list(Preset, "/presets")

    def set_preset(self, name: str, **fields: object) -> Preset:
        return Preset.of(self._call("POST", "/presets", {"name": name, **fields}))

    def remove_preset(self, name: str) -> None:
        self._call("DELETE", f"/presets/{segment(name)}")

    def my_quota(self) -> list[Limit]:
        return self._list(Limit, "/me/quota")

    def quotas(self) -> list[Quota]:
        return self._list(Quota, "/quotas")

    def set_quota(self, **fields: object) -> Quota:
        return Quota.of(self._call("POST", "/quotas", fields))

    def remove_quota(self, quota_id: str) -> None:
        self._call("DELETE", f"/quotas/{segment(quota_id)}")

    def change_machine(self, name: str, **fields: object) -> Machine:
        return Machine.of(self._call("PATCH", f"/machines/{segment(name)}", fields))

    def maintenance(self) -> list[Maintenance]:
        return self._list(Maintenance, "/maintenance")

    def plan_maintenance(self, machine: str, **fields: object) -> Maintenance:
        return Maintenance.of(self._call("POST", "/maintenance", {"machine": machine, **fields}))

    def cancel_maintenance(self, maintenance_id: str) -> None:
        self._call("DELETE", f"/maintenance/{segment(maintenance_id)}")

    def _list(self, kind: type[R], path: str, **query: object) -> list[R]:
        return [kind.of(item) for item in self._call("GET", path, **query)["items"]]
