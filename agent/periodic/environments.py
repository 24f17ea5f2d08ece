"""Periodic tasks for running environments: mounts, disks, usage, activity and warnings."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from agent.periodic import storage
from agent.periodic.activity import ActivityMonitor
from agent.periodic.home_space import HomeSpace
from agent.periodic.tickets import NO_TICKET, Tickets
from agent.periodic.usage import Meters, OutsideUse
from agent.tasks import PeriodicTask
from backend.protocol.disk_space import DriveState
from backend.protocol.gpus import GpuReport
from backend.protocol.messages import DesiredStart, DesiredState, Inventory, TerminalMessage
from backend.protocol.names import one_line
from backend.protocol.usage import Activity, GuestStatus, HostUsage, Notice
from backend.provisioners.host import Host
from backend.provisioners.interface import Monitors, Mounts, ProvisionError
from backend.provisioners.threads import in_thread

_RESCUED = (
    "It was stopped because its disk was deleted on the machine. The disk was rescued with all "
    "its files, so you can start it again."
)
_GPUS_LOST = Notice(
    topic="cards",
    text="New programs can no longer open this environment's GPUs. This can happen after the "
    "machine's services are reloaded. Running programs keep them. Stop and start the environment "
    "to get them back.",
)


class Terminals:
    def __init__(self, monitors: Monitors) -> None:
        self._monitors = monitors
        self._written: set[Hashable] = set()

    def notify(
        self,
        running: Sequence[DesiredStart],
        own: Mapping[str, Iterable[Notice]],
        words: Iterable[TerminalMessage],
    ) -> None:
        """Write each new message once. `own` has the machine's by start, `words` the portal's."""
        desired = {order.id: order for order in running}
        active: list[tuple[str, Notice | TerminalMessage]] = [
            (word.start_id, word) for word in words
        ]
        active += [(key, notice) for key, notices in own.items() for notice in notices]
        active = [pair for pair in active if pair[0] in desired]
        for start_id, message in active:
            if (start_id, message) not in self._written:
                with suppress(ProvisionError):  # The environment has just ended.
                    order = desired[start_id]
                    self._monitors[order.spec.kind].notify(order, one_line(message.text))
        self._written = set(active)


class EnvironmentTasks:
    def __init__(
        self,
        monitors: Monitors,
        tickets: Tickets,
        gpus: PeriodicTask[GpuReport],
        host: Host,
        inventory: Inventory,
        changed: Callable[[], None],
    ) -> None:
        self._monitors = monitors
        self._orders = DesiredState(lab_id="0" * 32)
        self._running: Sequence[DesiredStart] = ()
        self._meters, self._terminals = Meters(monitors), Terminals(monitors)
        self._outside_use, self.outside = OutsideUse(host.settings, inventory), HostUsage()
        self._stopping: Sequence[DesiredStart] = ()
        self._rescues: dict[str, Future[None]] = {}
        self._alarms = host.alarms
        self._storage = storage.StorageMonitor(
            monitors, host.drive, host.alarms, storage.PAUSE_MARKS
        )
        self.drive = PeriodicTask(
            self._watch_drive, DriveState(), storage.CHECK_INTERVAL_SECONDS, changed
        )
        self._disks = PeriodicTask(self._maintain_disks, None, 2)
        activity = ActivityMonitor(monitors)
        self._mounts = PeriodicTask[dict[str, Mounts]](self._sync_mounts, {}, 2, changed)
        self._notices = PeriodicTask[dict[str, tuple[Notice, ...]]](self._measure, {}, 2, changed)
        self._ticket_notices = PeriodicTask[dict[int, Notice]](
            lambda: tickets.renew(self._orders.tickets), {}, 2
        )
        self._activity = PeriodicTask[dict[str, Activity]](
            lambda: activity.check(self._running, gpus.result, self._orders.activity_seconds),
            {},
            2,
        )
        self._lost_gpus = PeriodicTask[set[str]](self._find_lost_gpus, set(), 15)
        homes = HomeSpace(host.mount_seconds, lambda: self._full_homes.wake())
        self._full_homes = PeriodicTask[dict[int, Notice]](
            lambda: homes.advance(order.owner for order in self._with_lab_home()), {}, 2
        )
        self.tasks = (
            *(self._mounts, self._notices, self._ticket_notices, self._activity, self._lost_gpus),
            *(self.drive, self._disks, self._full_homes),
        )

    def follow(self, desired: DesiredState) -> None:
        self._orders = desired
        self._alarms.keep_only({order.id for order in desired.starts})
        if desired.words:
            self._notices.wake()

    def results(self) -> list[GuestStatus]:
        meters, mounts, notices = self._meters.of, self._mounts.result, self._notices.result
        paused = self._storage.paused
        return [
            GuestStatus(
                start_id=order.id,
                usage=meters[order.id].usage if order.id in meters else None,
                # A pause is not idleness, and must not cost the environment its guarantee.
                activity=None if order.id in paused else self._activity.result.get(order.id),
                notices=notices.get(order.id, ()),
                home=mounts[order.id].home if order.id in mounts else None,
                datasets=mounts[order.id].datasets if order.id in mounts else (),
            )
            for order in self._running
        ]

    def set_running(
        self, running: Sequence[DesiredStart], stopping: Sequence[DesiredStart]
    ) -> None:
        self._stopping = stopping
        before, self._running = {order.id: _rights(order) for order in self._running}, running
        if any(before.get(order.id, now := _rights(order)) != now for order in running):
            self._mounts.wake()
        if before.keys() != {order.id for order in running}:
            self._mounts.wake_soon()
            self._notices.wake_soon()

    def stop_all(self, reason: str) -> None:
        """Stop all environments, and return once they have ended or their grace period has."""
        wait([self._halt(order, reason) for order in self._running])

    def homes(self) -> set[str]:
        return {order.owner.home for order in self._with_lab_home() if order.owner.home}

    def _with_lab_home(self) -> list[DesiredStart]:
        at_lab = {key for key, mounts in self._mounts.result.items() if mounts.home == "lab"}
        return [order for order in self._running if order.id in at_lab]

    def _sync_mounts(self) -> dict[str, Mounts]:
        work = {
            order.id: in_thread(partial(self._monitors[order.spec.kind].sync_mounts, order))
            for order in self._running
        }
        found = {}
        for start_id, result in work.items():
            with suppress(ProvisionError):  # The environment has just ended.
                found[start_id] = result.result()
        return found

    def _watch_drive(self) -> DriveState:
        return self._storage.check([*self._running, *self._stopping])

    def _maintain_disks(self) -> None:
        """Maintain every disk, even if one fails. The periodic task logs each new error."""
        problems, running = [], {order.id for order in self._running}
        self._rescues = {key: work for key, work in self._rescues.items() if key in running}
        for order in self._running:
            try:
                if not self._monitors[order.spec.kind].maintain_disk(order):
                    self._stop_for_a_rescue(order)
            except ProvisionError as error:
                problems.append(f"The disk of {order.owner.name}/{order.name}: {error}")
        if problems:
            raise ProvisionError(" ".join(problems))

    def _stop_for_a_rescue(self, order: DesiredStart) -> None:
        earlier = self._rescues.get(order.id)
        if not earlier or (earlier.done() and earlier.exception()):
            self._rescues[order.id] = self._halt(order, _RESCUED)

    def _halt(self, order: DesiredStart, reason: str) -> Future[None]:
        return in_thread(partial(self._monitors[order.spec.kind].halt, order, reason))

    def _mount_notices(self, order: DesiredStart) -> Iterator[Notice]:
        mounts = self._mounts.result.get(order.id)
        held = {ticket.uid for ticket in self._orders.tickets}
        if mounts and mounts.is_kerberized and order.owner.uid not in held:
            yield NO_TICKET
        if mounts and mounts.problem_of_home:
            yield Notice(
                topic="mounts", text=f"Your home is not mounted: {mounts.problem_of_home}."
            )
        full = self._full_homes.result.get(order.owner.uid)
        if full and mounts and mounts.home == "lab":
            yield full
        if mounts and mounts.obstacle_to_root and order.may_be_root:
            text = f"This environment runs without root, so sudo fails. {mounts.obstacle_to_root}"
            yield Notice(topic="root", text=text)
        if mounts and mounts.cuda_warning:
            yield Notice(topic="cuda", text=mounts.cuda_warning)
        if mounts and (status := mounts.entrypoint_status):
            yield _failure("entrypoint", "entrypoint", status)
        if mounts and (status := mounts.setup_status):
            yield _failure("setup", "project's set-up program", status)
        if mounts and (status := mounts.on_start_status):
            yield _failure("on-start", "on-start command", status)

    def _find_lost_gpus(self) -> set[str]:
        pairs = ((order, self._monitors[order.spec.kind]) for order in self._running if order.cards)
        return {order.id for order, monitor in pairs if not monitor.can_open_gpus(order)}

    def _measure(self) -> dict[str, tuple[Notice, ...]]:
        """Return each start's warnings, and write new ones to its terminals."""
        running = self._running
        self._meters.read(running)
        meters = self._meters.of
        self.outside = self._outside_use.check([meter.taken for meter in meters.values()])
        alarms, notices = self._alarms.active(), {}
        for order in running:
            found = (
                *(meters[order.id].notices.values() if order.id in meters else ()),
                *(
                    Notice(topic=alarm.topic, text=alarm.text, at=alarm.at)
                    for alarm in alarms
                    if alarm.start_id == order.id
                ),
                self._storage.warnings.get(order.id),
                self._ticket_notices.result.get(order.owner.uid),
                *self._mount_notices(order),
                _GPUS_LOST if order.id in self._lost_gpus.result else None,
            )
            notices[order.id] = tuple(notice for notice in found if notice)
        self._terminals.notify(running, notices, self._orders.words)
        return notices


def _rights(order: DesiredStart) -> tuple[object, ...]:
    """Return what may change while an environment runs, and must then take effect at once."""
    return order.owner, order.datasets, order.guest_logins, order.credential, order.cluster


def _failure(topic: str, program: str, status: int) -> Notice:
    problem = f"ended with status {status}" if status != 127 else "could not find a program"
    text = f"The {program} {problem}. Its output is in /tmp/labyard-{topic}.log."
    return Notice(topic=topic, text=text)
