"""Creates a cluster and its members."""

import secrets
from collections.abc import Iterable, Sequence
from datetime import timedelta

from sqlmodel import Session, col, select

from backend.connect.keys import new_private_key
from backend.protocol.quantities import seconds_of
from backend.protocol.spec import Spec
from backend.services.accounts.transactions import write_transaction
from backend.services.catalog import specs
from backend.services.core import Actor, Conflict, Invalid, Lab
from backend.services.core.idempotency import IdempotentRequest
from backend.services.fleet import attached_commands, cluster_members
from backend.services.scheduler.admission import admit
from backend.services.scheduler.placement_requests import request_for
from backend.services.scheduler.reservations import booking
from backend.services.workloads.clusters import keep_alive, view
from backend.services.workloads.clusters.request import Growth, NewCluster
from backend.services.workloads.clusters.view import ClusterView
from backend.services.workloads.environments import lifecycle as environments
from backend.store.tables import Cluster, Environment, Keep, Run, Task

_PRESENT = col(Cluster.deleted_at).is_(None)


def attach_command(
    lab: Lab,
    session: Session,
    cluster: Cluster,
    members: Sequence[Environment],
    request: NewCluster | Growth,
    starts_now: bool,
) -> None:
    """Make a run for each new member, if there is a command. Call this before admission."""
    if not request.command:
        if request.usual_folder:
            raise Invalid("usual_folder can be used only with a command.", field="usual_folder")
        return
    if not starts_now and isinstance(request, NewCluster):
        raise Invalid("command cannot be combined with a start or an end.", field="command")
    if not starts_now:
        detail = f'Cluster "{cluster.name}" is not running, so a new member cannot run a command.'
        raise Conflict(detail, "not_running")
    order = attached_commands.order_of(
        lab,
        *request.command,
        variables=request.variables,
        folder=request.usual_folder,
        folder_is_optional=True,
        looks_for_files=True,
    )
    for member in members:
        run = Run(
            owner_id=member.owner_id,
            parent_start_id=cluster.parent_start_id,
            name=member.name,
            spec=member.spec,
            order=order,
            keep=Keep.FILES,
            queue=request.queue,
            priority=request.priority,
            is_watched=cluster.kept_alive_at is not None,
            created_at=lab.now(),
        )
        session.add(run)
        session.flush()
        variables = order.variables | {"LABYARD_RUN": str(run.id)}
        with_id = order.model_copy(update={"variables": variables})
        task = Task(owner_id=member.owner_id, submission_id=run.id)
        attached_commands.attach(session, member, with_id, command=task)


def create(lab: Lab, actor: Actor, request: NewCluster, key: str | None = None) -> ClusterView:
    """This is one transaction, so a cluster that does not fit leaves nothing behind."""
    attempt = IdempotentRequest(lab, actor, request, key)
    with write_transaction(lab, actor) as session:
        if earlier := attempt.earlier(session, ClusterView):
            return earlier
        spec = specs.spec_of(lab, session, request)
        default_duration = specs.duration_of(session, request)
        zone = request.zone(actor.zone)
        span = request.booked(zone, lab.now(), default_duration)
        duration = None if span else request.duration or default_duration
        _must_be_a_free_name(session, actor, request.name)
        cluster = Cluster(
            owner_id=actor.id,
            parent_start_id=actor.parent_start_id,
            name=request.name,
            spec=spec,
            duration_seconds=seconds_of(duration),
            is_spread=request.layout == "spread",
            same_cpu_level=request.same_cpu_level,
            vni=_unused_vni(session),
            key=new_private_key(),
            created_at=lab.now(),
        )
        session.add(cluster)
        keep_alive.begin(lab, session, actor, cluster, request, is_booked=bool(span))
        members = add_members(lab, session, actor, cluster, range(request.size), spec, duration)
        cluster.spec = members[0].spec
        attach_command(lab, session, cluster, members, request, starts_now=not span)
        if span:
            booking.book_cluster(lab, session, members, span, zone, are_new=True)
        else:
            gang = request_for(lab, session, members, duration, as_cluster=True)
            admit(lab, session, actor, gang, request)
        detail = f"{request.size} of {specs.view_of(spec).size}, {request.layout}."
        shown = view.after_change(lab, session, actor, cluster, "create", detail)
        return attempt.answered(session, shown)


def add_members(
    lab: Lab,
    session: Session,
    actor: Actor,
    cluster: Cluster,
    numbers: Iterable[int],
    spec: Spec,
    duration: timedelta | None,
) -> list[Environment]:
    if spec.kind != "container":
        raise Invalid('kind must be "container": VMs cannot be members.', field="kind")
    if actor.environment and not cluster.kept_alive_at:
        raise actor.environment.refusal("can make members only for a cluster with a keep_alive")
    members = []
    for number in numbers:
        name = cluster_members.name_of(cluster.name, number)
        members.append(environments.add(lab, session, actor, name, spec, duration))
        members[-1].cluster_id = cluster.id
    return members


def _must_be_a_free_name(session: Session, actor: Actor, name: str) -> None:
    same = select(Cluster.id).where(Cluster.owner_id == actor.id, Cluster.name == name, _PRESENT)
    if session.exec(same).first():
        step = "Choose another name, or delete that one first."
        detail = f'The name "{name}" is taken by one of your clusters. {step}'
        raise Conflict(detail, "name_taken", field="name")


def _unused_vni(session: Session) -> int:
    used = {0, *session.exec(select(Cluster.vni).where(_PRESENT))}
    while (vni := secrets.randbelow(2**24)) in used:
        continue
    return vni
