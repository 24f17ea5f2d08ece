"""Machines and their maintenance. Changes are for admins."""

from typing_extensions import Unpack

from labyard.calls.base import Calls
from labyard.connection import segment
from labyard.fields import SpanFields, Words
from labyard.models import Enrolment, Machine, Maintenance


class MachineCalls(Calls):
    def machines(self) -> list[Machine]:
        return self._list(Machine, "/machines")

    def add_machine(self, name: str) -> Enrolment:
        return Enrolment.of(self._call("POST", "/enrolments", {"machine": name}))

    def change_machine(
        self,
        name: str,
        *,
        labels: Words | None = None,
        shares_cards: bool | None = None,
        drained: bool | None = None,
        reason: str | None = None,
    ) -> Machine:
        body = {
            "labels": labels,
            "shares_cards": shares_cards,
            "drained": drained,
            "reason": reason,
        }
        return Machine.of(self._call("PATCH", f"/machines/{segment(name)}", body))

    def maintenance(self) -> list[Maintenance]:
        return self._list(Maintenance, "/maintenance")

    def plan_maintenance(
        self, machine: str, *, reason: str = "", force: bool = False, **span: Unpack[SpanFields]
    ) -> Maintenance:
        body = {"machine": machine, "reason": reason, "force": force, **span}
        return Maintenance.of(self._call("POST", "/maintenance", body))

    def cancel_maintenance(self, maintenance_id: str) -> None:
        self._call("DELETE", f"/maintenance/{segment(maintenance_id)}")
