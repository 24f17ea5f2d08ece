"""Starts, extends, grows, shrinks, stops and deletes a cluster."""

from collections.abc import Sequence
from itertools import count, islice

from sqlmodel import Session, col, select

from backend.protocol.clusters import MOST_MEMBERS
from backend.protocol.quantities import from_seconds, quoted
from backend.protocol.spec import Spec
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import specs
from backend.services.core import Actor, Conflict, Forbidden, Invalid, Lab
from backend.services.core.idempotency import IdempotentRequest
from backend.services.fleet import cluster_members
from backend.services.fleet.allocations import Allocation
from backend.services.scheduler import planning, rejections, stops
from backend.services.scheduler.admission import admit
from backend.services.scheduler.deletion import begin_deletion
from backend.services.scheduler.placement_requests import request_for, time_left
from backend.services.scheduler.reservations import booking, release
from backend.services.workloads.clusters import records, view
from backend.services.workloads.clusters.create import add_members, attach_command
from backend.services.workloads.clusters.records import ClusterRecord
from backend.services.workloads.clusters.request import ClusterStart, Growth, Shrinking
from backend.services.workloads.clusters.view import ClusterView
from backend.services.workloads.environments import image_correction
from backend.services.workloads.environments.guarantees import Extension
from backend.services.workloads.environments.records import Record, with_reason
from backend.services.workloads.environments.view import state_of
from backend.store.tables import Environment


def start(
    lab: Lab, actor: Actor, name: str, request: ClusterStart, owner: str | None = None
) -> ClusterView:
    """Start all members that are not running or waiting. Either all of them start, or none does."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("start")
        default = from_seconds(record.must_be_in_use(lab).cluster.duration_seconds)
        stopped = [member for member in record.remaining if not (member.allocation or member.entry)]
        members, zone = [member.environment for member in stopped], request.zone(actor.zone)
        if request.image and stopped:
            for member in record.remaining:
                image_correction.correct(lab, session, actor, member, request.image)
            record.cluster.spec = image_correction.with_image_of(
                members[0].spec, record.cluster.spec
            )
        if span := request.booked(zone, lab.now(), default):
            if record.owner.id != actor.id:
                raise Forbidden(f'Only "{record.owner.name}" may book "{record.name}".')
            if len(members) < len(record.remaining):
                raise Conflict(f'To book "{record.name}", stop it first.', "still_running")
            booking.book_cluster(lab, session, members, span, zone, are_new=False)
            return view.after_change(lab, session, actor, record.cluster, "book")
        if any(member.allocation and member.allocation.is_stopping for member in record.remaining):
            detail = f'Cluster "{record.name}" is still stopping. Start it once it has stopped.'
            raise Conflict(detail, "still_stopping")
        if not members:
            return view.view_of(lab, session, actor, record)
        gang = request_for(lab, session, members, request.duration or default, as_cluster=True)
        admit(lab, session, actor, gang, request)
        return view.after_change(lab, session, actor, record.cluster, "start")


def extend(
    lab: Lab, actor: Actor, name: str, request: Extension, owner: str | None = None
) -> ClusterView:
    """All running members get the same end, counted from the earliest of their current ends."""
    request.must_name_one_end()
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("extend")
        if not (running := _running(record.must_be_in_use(lab))):
            raise Conflict(f'Cluster "{record.name}" is not running.', "not_running")
        detail = request.grant(lab, session, actor, record.name, running)
        return view.after_change(lab, session, actor, record.cluster, "extend", detail)


def stop(
    lab: Lab, actor: Actor, name: str, owner: str | None = None, reason: str = ""
) -> ClusterView:
    """The members' disks and the cluster's reservation are kept."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("stop")
        if affected := [member for member in record.members if member.needs_stopping]:
            more = with_reason("Its members' disks are kept.", reason)
            affected[0].notify_owner(lab, session, actor, "stopped", more, record.name)
        for member in record.members:
            stops.stop(lab, session, member.environment, member.stop_reason(actor, reason))
        return view.after_change(lab, session, actor, record.cluster, "stop", reason)


def delete(
    lab: Lab,
    actor: Actor,
    name: str,
    owner: str | None = None,
    reason: str = "",
    purge: bool = False,
) -> ClusterView:
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("delete")
        if record.remaining:
            more = with_reason(f"Its members' disks are {_fate_of_disks(purge)}.", reason)
            record.remaining[0].notify_owner(lab, session, actor, "deleted", more, record.name)
        _delete_members(lab, session, record.members, purge)
        record.log_change(lab, session, actor, "delete", reason)
        return view.view_of(lab, session, actor, record)


def _fate_of_disks(purge: bool) -> str:
    return "gone" if purge else "in the trash (see labyard trash)"


def _delete_members(lab: Lab, session: Session, members: Sequence[Record], purge: bool) -> None:
    """Each member goes to the trash separately, and releases its part of the reservation."""
    bookings = booking.of_cluster(session, [member.environment for member in members])
    for member in members:
        begin_deletion(lab, session, member.environment, purge)
    for reserved in bookings:
        release.end(lab, session, reserved, "its member was deleted")


def grow(
    lab: Lab,
    actor: Actor,
    name: str,
    request: Growth,
    owner: str | None = None,
    key: str | None = None,
) -> ClusterView:
    """Add all the new members or none. New members of a stopped cluster stay stopped."""
    attempt = IdempotentRequest(lab, actor, request, key and f"{name}/{key}")
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner)
        if record.owner.id != actor.id:
            raise Forbidden(f'Only "{record.owner.name}" may grow "{record.name}".')
        if earlier := attempt.earlier(session, ClusterView):
            return earlier
        cluster, running = record.must_be_in_use(lab).cluster, _running(record)
        if not running:
            _must_not_be_waiting(session, record)
        spec = _spec(lab, session, record, request)
        numbers = _numbers(session, record, request.count)
        default = request.duration or from_seconds(cluster.duration_seconds)
        members = add_members(lab, session, actor, cluster, numbers, spec, default)
        attach_command(lab, session, cluster, members, request, starts_now=bool(running))
        duration = request.duration or (time_left(lab, running[0].lease) if running else None)
        gang = request_for(lab, session, members, duration, as_cluster=True)
        if running:
            admit(lab, session, actor, gang, request)
        else:
            rejections.must_ever_fit(planning.state(lab, session, "none"), gang, actor.zone)
        added = [member.name for member in members]
        shown = view.after_change(lab, session, actor, cluster, "grow", f"By {', '.join(added)}.")
        return attempt.answered(session, shown.model_copy(update={"added": added}))


def shrink(
    lab: Lab, actor: Actor, name: str, request: Shrinking, owner: str | None = None
) -> ClusterView:
    """Delete members. Naming a member that is already being deleted is not an error."""
    if (request.count is None) == (request.members is None):
        raise Invalid("Give count or members, and not both.", field="count")
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, name, owner).must_allow("delete")
        if unknown := request.names - {member.name for member in record.members}:
            detail = f'{quoted(min(unknown))} is not a member of "{record.name}".'
            raise Invalid(detail, field="members")
        affected = [member for member in record.remaining if member.name in request.names]
        if request.count:
            last_first = reversed(record.remaining)
            in_order = sorted(last_first, key=lambda member: state_of(lab, member) == "running")
            affected = in_order[: request.count]
        if len(affected) == len(record.remaining):
            step = f"To delete it: labyard cluster delete {record.name}"
            raise Conflict(
                f'That would leave "{record.name}" without members. {step}', "last_member"
            )
        names = ", ".join(member.name for member in affected)
        if affected:
            fate = _fate_of_disks(request.purge)
            more = with_reason(f"Deleted: {names}. Their disks are {fate}.", request.reason)
            affected[0].notify_owner(lab, session, actor, "shrunk", more, record.name)
        _delete_members(lab, session, affected, request.purge)
        detail = with_reason(f"By {names or 'none'}.", request.reason)
        return view.after_change(lab, session, actor, record.cluster, "shrink", detail)


def _running(record: ClusterRecord) -> list[Allocation]:
    return [member.running for member in record.remaining if member.running]


def _must_not_be_waiting(session: Session, record: ClusterRecord) -> None:
    is_waiting = any(member.needs_stopping for member in record.remaining)
    is_booked = booking.of_cluster(session, [member.environment for member in record.remaining])
    if is_waiting or is_booked:
        raise Conflict(
            f'Cluster "{record.name}" has not started yet. Add members when it is running.', "busy"
        )


def _spec(lab: Lab, session: Session, record: ClusterRecord, request: Growth) -> Spec:
    """Whoever is in one member can enter all, so all members must have the same datasets."""
    base = record.cluster.spec
    if request.datasets is not None and (
        base.datasets is None or {*request.datasets} != {*base.datasets}
    ):
        raise Invalid(
            f'datasets must be the same for all members of "{record.name}".', field="datasets"
        )
    spec = specs.spec_of(lab, session, request, base)
    if request.preset:  # A preset sets the members' size, but not their image.
        spec = spec.model_copy(update={"image": request.image or base.image})
    return spec.model_copy(update={"datasets": base.datasets})


def _numbers(session: Session, record: ClusterRecord, wanted: int) -> list[int]:
    """Return the lowest member numbers whose names are free."""
    if len(record.remaining) + wanted > MOST_MEMBERS:
        limit = f"A cluster has at most {MOST_MEMBERS} members"
        raise Invalid(f'{limit}, and "{record.name}" has {len(record.remaining)}.', field="count")
    names = select(Environment.name).where(Environment.owner_id == record.owner.id)
    taken = set(session.exec(names.where(col(Environment.deleted_at).is_(None))))
    free = (n for n in count() if cluster_members.name_of(record.name, n) not in taken)
    return list(islice(free, wanted))
