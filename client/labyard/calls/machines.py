"""Machines and their maintenance. Changes are for admins."""

import time

from typing_extensions import Unpack

from labyard.calls.base import Body, Calls, segment
from labyard.errors import LabyardError
from labyard.fields import MachineFields, SpanFields
from labyard.models import (
    Affected,
    Disk,
    Enrolment,
    Machine,
    Maintenance,
    MaintenanceOutcome,
    Overview,
    Retirement,
    SelfTest,
    SnapshotStore,
)


class MachineCalls(Calls):
    def machines(self) -> list[Machine]:
        return self._list(Machine, "/machines")

    def machine(self, name: str) -> Machine:
        return Machine.of(self._call("GET", f"/machines/{segment(name)}"))

    def overview(self) -> Overview:
        return Overview.of(self._call("GET", "/overview"))

    def snapshot_store(self) -> SnapshotStore:
        """Have the portal test the store, and describe it."""
        return SnapshotStore.of(self._call("GET", "/snapshot-store"))

    def disks(self) -> list[Disk]:
        return self._list(Disk, "/disks")

    def add_machine(self, name: str) -> Enrolment:
        return Enrolment.of(self._call("POST", "/enrolments", {"machine": name}))

    def change_machine(self, name: str, **fields: Unpack[MachineFields]) -> Machine:
        return Machine.of(self._call("PATCH", f"/machines/{segment(name)}", fields))

    def self_test(self, name: str, *, wait: bool = True, timeout: float | None = None) -> SelfTest:
        """Have a machine start test containers, and check each GPU that is not in use."""
        path, began = f"/machines/{segment(name)}/self-test", time.monotonic()
        result = SelfTest.of(self._call("POST", path))
        while wait and result.state == "running":
            if timeout is not None and time.monotonic() > began + timeout:
                raise TimeoutError(f'The self-test of "{name}" is still running.')
            time.sleep(0.5)
            machine = self.machine(name)
            if machine.state == "offline" or not machine.self_test:
                raise LabyardError(
                    f'Machine "{machine.name}" has stopped reporting during its self-test.'
                )
            result = machine.self_test
        return result

    def retire_machine(
        self, name: str, *, reason: str = "", give_up_disks: bool = False
    ) -> Retirement:
        """Remove a machine once it is empty. Call this again to see what is still on it."""
        body = {"reason": reason, "give_up_disks": give_up_disks}
        return Retirement.of(self._call("POST", f"/machines/{segment(name)}/retire", body))

    def recover(self, name: str) -> list[Affected]:
        """Bring a dead machine's environments back on others, from their last snapshots.

        This returns what happens to each, and does not wait for the new disks.
        """
        return self._affected(f"/machines/{segment(name)}/recover")

    # The `affected_by` methods are previews, and change nothing.
    def affected_by_recovering(self, name: str) -> list[Affected]:
        return self._affected(f"/machines/{segment(name)}/recover/preview")

    def affected_by_retiring(self, name: str, *, give_up_disks: bool = False) -> list[Affected]:
        path = f"/machines/{segment(name)}/retire/preview"
        return self._affected(path, {"give_up_disks": give_up_disks})

    def affected_by_draining(self, name: str) -> list[Affected]:
        return self._affected(f"/machines/{segment(name)}/drain/preview")

    def revoke_machine(self, name: str) -> None:
        """Block a machine's agent until the machine is enrolled again."""
        self._call("DELETE", f"/machines/{segment(name)}/credential")

    def maintenance(self) -> list[Maintenance]:
        return self._list(Maintenance, "/maintenance")

    def plan_maintenance(
        self, machine: str, *, reason: str = "", force: bool = False, **span: Unpack[SpanFields]
    ) -> Maintenance:
        body = {"machine": machine, "reason": reason, "force": force, **span}
        return Maintenance.of(self._call("POST", "/maintenance", body))

    def affected_by_maintenance(self, machine: str, **span: Unpack[SpanFields]) -> list[Affected]:
        return self._affected("/maintenance/preview", {"machine": machine, **span})

    def _affected(self, path: str, body: Body = None) -> list[Affected]:
        return [Affected.of(entry) for entry in self._call("POST", path, body)["affected"]]

    def cancel_maintenance(self, maintenance_id: str) -> list[MaintenanceOutcome]:
        """Cancel maintenance, and restore affected reservations and guarantees where possible."""
        cancelled = self._call("POST", f"/maintenance/{segment(maintenance_id)}/cancel")
        return [MaintenanceOutcome.of(entry) for entry in cancelled["restored"]]
