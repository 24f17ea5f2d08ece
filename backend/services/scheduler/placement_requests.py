"""Turns environments that need resources into a gang for the allocator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property

from sqlalchemy import bindparam, inspect
from sqlmodel import Session, col, select

from backend.allocator.gangs import Gang, Layout
from backend.allocator.model import Request
from backend.protocol.quantities import seconds_of
from backend.protocol.spec import Spec
from backend.services.catalog import dataset_access
from backend.services.core import Lab
from backend.services.fleet import allocations, machine_cache, machine_states
from backend.services.fleet.disk_copies import copies_of, disks_of, is_enough
from backend.store.tables import (
    Cluster,
    Disk,
    Environment,
    Lease,
    Machine,
    Person,
    Reservation,
    Start,
)

_BOOKED_ON = (
    select(col(Reservation.environment_id), Lease.machine_id)
    .join(Lease, col(Lease.reservation_id) == Reservation.id)
    .where(col(Reservation.environment_id).in_(bindparam("ids")), col(Lease.released_at).is_(None))
    .order_by(col(Lease.starts_at).desc())
)


@dataclass(frozen=True)
class PlacementRequest:
    owner: Person
    environments: Sequence[Environment]
    """One for each request of the gang. A mere question has none."""
    duration: timedelta | None
    gang: Gang
    cluster: Cluster | None = None
    """Set if the environments are to start together, as members of this cluster."""
    may_renew: bool = True
    """With false, a guarantee without a duration ends with the reservation that gives it."""

    @property
    def duration_seconds(self) -> int | None:
        """The duration as a lease stores it."""
        return seconds_of(self.duration) or (None if self.may_renew else 0)


def request_for(
    lab: Lab,
    session: Session,
    environments: Sequence[Environment],
    duration: timedelta | None,
    as_cluster: bool = False,
) -> PlacementRequest:
    return RequestReader(lab, session, environments).request(environments, duration, as_cluster)


def request_for_spec(
    lab: Lab,
    session: Session,
    owner: Person,
    spec: Spec,
    duration: timedelta | None,
    environment: Environment | None = None,
) -> PlacementRequest:
    """For a spec that is not, or not yet, the environment's own."""
    environments = [environment] if environment else []
    request = RequestReader(lab, session, environments).of_spec(owner, spec, duration, environment)
    return PlacementRequest(owner, environments, duration, Gang((request,)))


def for_a_snapshot(spec: Spec, architecture: str | None) -> Spec:
    """A disk that is made from a snapshot needs its whole size, and the same kind of processor."""
    hardware = spec.hardware.model_copy(update={"architecture": architecture})
    return spec.model_copy(update={"hardware": hardware, "disk_is_exact": True})


def time_left(lab: Lab, lease: Lease) -> timedelta | None:
    """What is left of the duration that was asked for. None if the lease renews itself."""
    left = (lease.asked_until or lease.guaranteed_until) - lab.now()
    return left if lease.duration_seconds and left >= timedelta(minutes=1) else None


class RequestReader:
    """Reads the disks and reservations of many environments at once. Changes outdate it."""

    def __init__(self, lab: Lab, session: Session, environments: Sequence[Environment]) -> None:
        self._lab, self._session, self._now = lab, session, lab.now()
        self._saved = [environment.id for environment in environments if is_saved(environment)]
        self._started = [environment.id for environment in environments if environment.start_id]
        self._rights: dict[str, dict[str, bool]] = {}

    def request(
        self, environments: Sequence[Environment], duration: timedelta | None, as_cluster: bool
    ) -> PlacementRequest:
        owner = self._session.get_one(Person, environments[0].owner_id)
        requests = tuple(self.of_spec(owner, env.spec, duration, env) for env in environments)
        if not as_cluster:
            return PlacementRequest(owner, environments, duration, Gang(requests))
        cluster = self._session.get_one(Cluster, environments[0].cluster_id)
        own = {environment.id for environment in environments}
        beside = tuple(
            member.start.machine_id
            for member in allocations.present(self._session, Environment.cluster_id == cluster.id)
            if not member.is_stopping and member.environment.id not in own
        )
        layout = Layout(cluster.is_spread, cluster.same_cpu_level, beside)
        return PlacementRequest(owner, environments, duration, Gang(requests, layout), cluster)

    def of_spec(
        self, owner: Person, spec: Spec, duration: timedelta | None, environment: Environment | None
    ) -> Request:
        settings = self._lab.settings.environments
        disk = self._disks.get(environment.id) if environment else None
        # Whether /scratch moves is the environment's own choice, and no reservation's.
        if environment and spec.move_scratch != environment.spec.move_scratch:
            spec = spec.model_copy(update={"move_scratch": environment.spec.move_scratch})
        if environment:  # So are its variables, which may also have changed during a restart.
            spec = spec.with_startup_of(environment.spec)
        is_saved_image = bool(spec.origin and spec.origin.snapshot)
        is_clone = bool(environment and environment.snapshot_id)
        if environment and is_clone:
            spec = for_a_snapshot(spec, environment.spec.hardware.architecture)
        request = Request(
            spec,
            self._now,
            self._now + (duration or settings.default_duration),
            disk_on=disk.machine_id if disk else None,
            datasets=tuple(dataset_access.mounted_for(spec, self._rights_of(owner))),
            # A disk knows where its home is, and its start says if that cannot be opened.
            home=owner.home if settings.home != "own" and not disk else None,
            needs_snapshots=is_clone or (is_saved_image and (not disk or spec.changes_image)),
            is_open=duration is None,
            prefers=self._booked_on.get(environment.id) if environment and not disk else None,
        )
        return self._free_to_move(request, disk) if disk else request

    def _rights_of(self, owner: Person) -> dict[str, bool]:
        if owner.id not in self._rights:
            datasets = machine_cache.all_datasets(self._session)
            rights = dataset_access.rights_of(self._lab, self._session, owner, datasets)
            self._rights[owner.id] = rights
        return self._rights[owner.id]

    def _free_to_move(self, request: Request, disk: Disk) -> Request:
        """Only a machine that is reporting can send a disk. A complete copy no longer needs it."""
        machine, copy = self._machines[disk.machine_id], self._copies.get(disk.environment_id)
        may_move = bool(disk.made_at) and machine_states.state_of(self._lab, machine) != "offline"
        will_do = copy and is_enough(copy, request.spec.move_scratch)
        is_backed = request.spec.kind == "vm" or disk.id in self._disks_in_use
        return replace(
            request,
            unbacked_bytes=0 if is_backed else max(0, disk.size_bytes - disk.stored_bytes),
            may_move=may_move,
            architecture=machine.inventory.architecture if machine.inventory else "",
            copy_on=copy.machine_id if copy and will_do and (may_move or copy.made_at) else None,
        )

    @cached_property
    def _disks(self) -> dict[str, Disk]:
        return disks_of(self._session, self._started) if self._started else {}

    @cached_property
    def _disks_in_use(self) -> set[str]:
        disks = select(Start.disk_id).where(col(Start.environment_id).in_(self._started))
        return set(self._session.exec(disks.where(col(Start.ended_at).is_(None))))

    @cached_property
    def _copies(self) -> dict[str, Disk]:
        return copies_of(self._session, self._started)

    @cached_property
    def _machines(self) -> dict[str, Machine]:
        ids = {disk.machine_id for disk in self._disks.values()}
        machines = self._session.exec(select(Machine).where(col(Machine.id).in_(ids)))
        return {machine.id: machine for machine in machines}

    @cached_property
    def _booked_on(self) -> dict[str | None, str]:
        """By environment, the machine of the first occurrence that is booked for it."""
        if not self._saved:
            return {}
        return dict(self._session.exec(_BOOKED_ON, params={"ids": self._saved}).all())


def is_saved(environment: Environment) -> bool:
    """No other row can refer yet to an environment that is not, which spares some queries."""
    return bool(inspect(environment, raiseerr=True).persistent)
