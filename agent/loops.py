"""The agent's threads: they fetch the desired state, reconcile it, and send reports."""

import itertools
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NoReturn, TypeVar

from agent import inventory
from agent.disk_metadata import DiskMetadataStore
from agent.due import Due
from agent.log_shipper import LogShipper
from agent.periodic.schedule import PeriodicTasks
from agent.portal import Portal, PortalError
from agent.reconciler import ObservedState, Reconciler
from agent.snapshots import SnapshotJobs
from agent.store_portal import PortalForSnapshots
from backend.protocol.disk_metadata import DiskListing
from backend.protocol.messages import (
    Condition,
    DesiredState,
    Enrolled,
    Hello,
    Observed,
    Report,
    StartReport,
    Welcome,
)
from backend.protocol.quantities import KIB
from backend.provisioners.docker.provisioner import DockerProvisioner
from backend.provisioners.firewall.enforcer import Firewall
from backend.provisioners.host import Alarms, Drive, Host
from backend.provisioners.interface import Provisioner, ProvisionError
from backend.provisioners.libvirt.provisioner import LibvirtProvisioner
from backend.provisioners.programs import run
from backend.provisioners.threads import in_thread
from backend.settings import MachineSettings

log = logging.getLogger(__name__)

T = TypeVar("T")

# Events trigger reconciling. This interval is for retries, and for changes that send no event.
_RECONCILE_INTERVAL_SECONDS = 5
_SECONDS_BETWEEN_REPORTS = 0.02
_MAX_BOOT_LOG_BYTES = 320 * KIB
_SHUTDOWN_REASON = "It was stopped because its machine was shut down."


class BootLogs:
    """Keeps reports small: a boot log is sent only when it has changed, and only a few at once."""

    def __init__(self) -> None:
        self._delivered: dict[str, str] = {}

    def trimmed(self, starts: Sequence[StartReport]) -> tuple[StartReport, ...]:
        space, included = _MAX_BOOT_LOG_BYTES, set()
        # Ended starts go first: the portal accepts no boot log after a start has ended.
        for start in sorted(starts, key=lambda start: not start.observed.has_ended):
            size = len(start.boot_log.encode())
            if start.boot_log != self._delivered.get(start.id) and size <= space:
                space -= size
                included.add(start.id)
        return tuple(
            start if start.id in included else start.model_copy(update={"boot_log": ""})
            for start in starts
        )

    def mark_delivered(self, sent: Sequence[StartReport]) -> None:
        self._delivered = {
            start.id: start.boot_log or self._delivered.get(start.id, "") for start in sent
        }


def retry_forever(call: Callable[[], T]) -> T:
    """Call the portal until it answers. An outage is never a reason to change anything here."""
    warning, pause = "", 0.1
    while True:
        try:
            answer = call()
        except PortalError as error:
            if str(error) != warning:
                log.warning("%s Trying again.", warning := str(error))
            time.sleep(pause)
            pause = min(2 * pause, 2)
        else:
            if warning:
                log.info("The portal answers.")
            return answer


class Agent:
    def __init__(
        self,
        folder: Path,
        settings: MachineSettings,
        enrolment: Enrolled,
        portal: Portal,
        firewall: Firewall,
        may_emulate: bool,
    ) -> None:
        address = settings.address or retry_forever(portal.own_address)
        drive = Drive(folder, settings.least_free_disk)
        host = Host(enrolment.machine_id, address, settings, {}, drive, Alarms())
        vms = LibvirtProvisioner(folder, host, firewall, may_emulate)
        containers = DockerProvisioner(folder, host, firewall)
        hardware = inventory.take(settings, folder)
        cores = inventory.offered_cores(hardware, os.sched_getaffinity(0))
        self._portal = portal
        self._provisioners: list[Provisioner] = [containers, vms]
        self._hello = Hello(lab_id=enrolment.lab_id, inventory=hardware)
        self._free_disk_bytes = partial(inventory.free_disk_bytes, settings, folder)
        self._reconcile_due, self._report_due = Due(), Due()
        containers.uploads.fetch = portal.upload
        self._log_shipper = shipper = LogShipper(containers, portal)
        host.store.connect(PortalForSnapshots(portal, settings.ca_file), folder / "snapshot-cache")
        self._snapshots = SnapshotJobs(
            {containers.kind: containers.snapshots, vms.kind: vms.snapshots},
            host,
            self._report_due.now,
            self._after_a_job,
        )
        hooks = shipper.flush_log, host.gate, self._snapshots.clone
        self._reconciler = Reconciler(
            self._provisioners,
            cores,
            settings,
            self._reconcile_due.now,
            *hooks,
            self._reconcile_due.soon,
        )
        self._tasks = PeriodicTasks(containers, vms, firewall, host, hardware, self._report_due)
        self._has_orders = threading.Event()
        self._orders: DesiredState | None = None
        self._metadata = DiskMetadataStore(folder / "papers")
        self._observed: tuple[ObservedState, DiskListing | None] | None = None
        self._sequence = itertools.count(1)
        self._boot_logs = BootLogs()

    def run(self) -> NoReturn:
        # Say hello before reading the desired state, so no earlier agent's report can outdate it.
        self._welcome = retry_forever(self._say_hello)
        on_shutdown(self._tasks.environments.stop_all)
        loops: list[Callable[[], None]] = [self._follow_orders, self._reconcile, self._report]
        loops += [partial(self._follow_engine, provisioner) for provisioner in self._provisioners]
        loops += [partial(self._after_first_orders, loop) for loop in self._tasks.loops()]
        loops.append(self._log_shipper.task.run)
        ended = wait([in_thread(loop) for loop in loops], return_when=FIRST_COMPLETED).done
        # An agent with a dead thread would still look healthy. Exit, so that it is restarted.
        raise RuntimeError("One of the agent's loops has ended.") from ended.pop().exception()

    def _after_first_orders(self, loop: Callable[[], None]) -> None:
        self._has_orders.wait()
        loop()

    def _after_a_job(self) -> None:
        self._report_due.now()
        self._reconcile_due.now()  # A restore may have added a disk.

    def _say_hello(self) -> Welcome:
        return self._portal.hello(self._hello)

    def _follow_orders(self) -> None:
        tag = ""

        def ask() -> tuple[str, DesiredState | None]:
            new_tag, desired = self._portal.orders(tag, self._welcome.poll_seconds)
            if desired and desired.lab_id != self._hello.lab_id:
                raise PortalError("The portal serves another lab, so its desired state is ignored.")
            return new_tag, desired

        while True:
            tag, desired = retry_forever(ask)
            if desired:
                self._metadata.save_access_record(desired.access_record)
                # While a restored portal is frozen, the earlier desired state is more accurate.
                if not (desired.is_on_hold and self._orders):
                    self._tasks.follow(desired)
                    self._snapshots.follow(desired)
                self._orders, self._log_shipper.starts = desired, desired.starts
                self._has_orders.set()
                self._reconcile_due.now()

    def _follow_engine(self, provisioner: Provisioner) -> None:
        while True:
            # The next reconcile finds out what is wrong, and reports it.
            with suppress(ProvisionError):
                provisioner.watch(self._reconcile_due.now)
            self._reconcile_due.now()
            time.sleep(1)

    def _reconcile(self) -> None:
        while True:
            self._reconcile_due.wait(_RECONCILE_INTERVAL_SECONDS)
            if desired := self._orders:
                if any(start.cards for start in desired.starts):
                    self._tasks.gpus.has_run.wait()  # A start needs the facts about its GPUs.
                before, self._observed = self._observed, self._reconcile_once(desired)
                if not before or _awaited(desired, *self._observed) - _awaited(desired, *before):
                    self._report_due.now()
                elif self._observed != before:
                    self._report_due.soon()

    def _reconcile_once(self, desired: DesiredState) -> tuple[ObservedState, DiskListing | None]:
        self._metadata.update(desired)
        state = self._reconciler.reconcile(desired)
        self._metadata.drop(state.deleted_disks)
        # While an engine is down, environments that were running are still monitored.
        seen = {start.id: start.observed for start in state.starts}
        running = [
            order
            for order in desired.starts
            if seen[order.id] is Observed.RUNNING
            or (seen[order.id] is Observed.UNKNOWN and order.has_run)
        ]
        if not desired.is_on_hold:
            stopping = [order for order in desired.starts if seen[order.id] is Observed.STOPPING]
            self._tasks.environments.set_running(running, stopping)
        if (instances := self._reconciler.seen) is None:
            return state, None
        return state, self._metadata.listing(desired, state.disks, instances)

    def _report(self) -> None:
        # Otherwise the first report would say that the machine's GPUs are missing.
        self._tasks.gpus.has_run.wait()
        while True:
            self._report_due.wait(self._welcome.heartbeat_seconds)
            retry_forever(self._send_report)
            time.sleep(_SECONDS_BETWEEN_REPORTS)

    def _send_report(self) -> None:
        if (observed := self._observed) is None:
            return
        state, listing = observed
        if state.condition is Condition.READY and (problem := self._tasks.firewall.problem):
            state = replace(state, condition=Condition.BROKEN, detail=problem)
        if state.condition is Condition.READY and not self._tasks.self_test.is_settled:
            state = replace(state, condition=Condition.PREPARING, detail="Running the self-test")
        state = replace(state, starts=self._boot_logs.trimmed(state.starts))
        report = Report(
            epoch=self._welcome.epoch,
            sequence=next(self._sequence),
            free_disk_bytes=self._free_disk_bytes(),
            listing=listing,
            snapshot_jobs=self._snapshots.reports(),
            **vars(state),
            **self._tasks.results(),
        )
        try:
            self._portal.report(report)
        except PortalError as error:
            if error.code == "outdated":  # For example, after a database restore.
                self._welcome = self._say_hello()
            raise
        self._boot_logs.mark_delivered(report.starts)


def _awaited(
    desired: DesiredState, state: ObservedState, listing: DiskListing | None
) -> set[object]:
    """Return the facts that someone may be waiting for. Steps on the way are not among them."""
    commands = {order.id for order in desired.starts if order.command}
    starts = (
        (start.id, start.observed, start.detail, start.size)
        for start in state.starts
        if start.observed.has_ended
        or (start.observed is Observed.RUNNING and start.id not in commands)
    )
    listed = (disk.disk_id for disk in listing.disks) if listing else ()
    return {state.condition, *starts, *state.deleted_disks, *listed}


def on_shutdown(stop_all: Callable[[str], None]) -> None:
    """Let programs save their work at a shutdown. Any other SIGTERM ends only the agent.

    systemd stops the agent while Docker, the network and the file servers are still there. It
    would signal the environments' processes only at the very end, and all at once.
    """

    def handle(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        if _is_shutting_down():
            log.info("The machine is shutting down. Stopping its environments.")
            stop_all(_SHUTDOWN_REASON)
        os.kill(os.getpid(), number)

    signal.signal(signal.SIGTERM, handle)


def _is_shutting_down() -> bool:
    with suppress(ProvisionError):  # The machine has no systemd.
        return run("systemctl", "is-system-running", timeout=5, accept=(0, 1)) == "stopping\n"
    return False
