"""Reservations, and what can be had."""

from typing_extensions import Unpack

from labyard.calls.base import Calls, segment
from labyard.fields import QuestionFields, ReservationChangeFields, ReservationFields, SpanFields
from labyard.models import Availability, CalendarEntry, Limit, Preset, Reservation


class RoomCalls(Calls):
    def availability(self, **fields: Unpack[QuestionFields]) -> Availability:
        """What `create` would give, or with a `start`, `reserve`."""
        return Availability.of(self._call("POST", "/availability", fields))

    def reserve(
        self, name: str, *, idempotency_key: str | None = None, **fields: Unpack[ReservationFields]
    ) -> Reservation:
        """It needs a `start`, and an `end` or a `duration`. It asks again as `create` does."""
        body = {"name": name, **fields}
        return Reservation.of(self._connection.create("/reservations", body, idempotency_key))

    def reservations(self, *, everyone: bool = False) -> list[Reservation]:
        return self._list(Reservation, "/reservations", everyone=everyone)

    def reservation(self, name: str, *, owner: str | None = None) -> Reservation:
        return Reservation.of(self._call("GET", f"/reservations/{segment(name)}", owner=owner))

    def change_reservation(
        self, name: str, *, owner: str | None = None, **fields: Unpack[ReservationChangeFields]
    ) -> Reservation:
        path = f"/reservations/{segment(name)}"
        return Reservation.of(self._call("PATCH", path, fields, owner=owner))

    def preview_reservation_change(
        self, name: str, *, owner: str | None = None, **fields: Unpack[ReservationChangeFields]
    ) -> Reservation:
        """The reservation as `change_reservation` would leave it. Nothing is saved."""
        path = f"/reservations/{segment(name)}/preview"
        return Reservation.of(self._call("POST", path, fields, owner=owner))

    def cancel_reservation(
        self, name: str, *, owner: str | None = None, reason: str | None = None
    ) -> None:
        """If it is someone else's, they are told, with the `reason`."""
        self._call("DELETE", f"/reservations/{segment(name)}", owner=owner, reason=reason)

    def new_feed(self) -> str:
        """The address of your reservations as a calendar. The one before stops working."""
        return str(self._call("POST", "/me/feed")["url"])

    def revoke_feed(self) -> None:
        self._call("DELETE", "/me/feed")

    def calendar(self, **span: Unpack[SpanFields]) -> list[CalendarEntry]:
        return self._list(CalendarEntry, "/calendar", **span)

    def presets(self) -> list[Preset]:
        return self._list(Preset, "/presets")

    def my_quota(self) -> list[Limit]:
        return self._list(Limit, "/me/quota")
