"""Builds a machine's desired state: everything that should exist on it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.connect.keys import public_line
from backend.protocol.commands import CommandSpec
from backend.protocol.messages import DesiredStart, DesiredState, HostStatus
from backend.protocol.mounts import DesiredDataset, Source
from backend.protocol.network import Network
from backend.protocol.self_test import SelfTestOrder
from backend.protocol.spec import Spec
from backend.services.accounts import environment_credential, kerberos_tickets
from backend.services.accounts.notifications import terminal_messages
from backend.services.admin import enrolment
from backend.services.admin.restoring import access_record
from backend.services.catalog import dataset_access, secret_records
from backend.services.catalog.image_records import for_machine
from backend.services.core import Agent, Lab, restore_hold
from backend.services.fleet import attached_commands, firewall, machine_cache, reported_disks
from backend.services.scheduler.reservations import opening
from backend.services.workloads import images, moves, stopped_disks
from backend.services.workloads.clusters.desired_state import desired_clusters
from backend.services.workloads.environments import share
from backend.services.workloads.lending.backfill import with_loans
from backend.services.workloads.runs.pinned_images import with_pins
from backend.services.workloads.snapshots.desired_state import with_snapshots
from backend.store.tables import (
    NOBODY,
    Dataset,
    Disk,
    Environment,
    Lease,
    Machine,
    Person,
    Start,
    Task,
)

# An agent has a thread for each, and an emptied trash may hold thousands.
_MOST_DELETIONS_AT_ONCE = 64
_UNCONFIRMED = "the lab was restored from a backup, and your right to it is not confirmed yet"

_STARTS: Any = (
    select(Start, Environment, Disk, Lease)
    .add_columns(col(Person.time_zone))
    .join(Environment, col(Environment.id) == Start.environment_id)
    .join(Person, col(Person.id) == Environment.owner_id)
    .join(Disk, col(Disk.id) == Start.disk_id)
    .join(Lease, col(Lease.id) == Start.lease_id)
    .where(col(Start.machine_id) == bindparam("machine"), col(Start.ended_at).is_(None))
    .where(col(Start.is_held_back).is_(False))
    .order_by(col(Start.created_at), Start.id)
)
_UNWANTED = (
    select(Disk.id)
    .where(col(Disk.machine_id) == bindparam("machine"), col(Disk.deleted_at).is_(None))
    .where(col(Disk.delete_asked_at).is_not(None))
)


def current(lab: Lab, agent: Agent) -> DesiredState:
    authority, settings = public_line(lab.keys.authority), lab.settings.environments
    network = lab.settings.network.for_machines
    with lab.database.read() as session:
        # A long poll may outlast its credential, and the desired state has host keys.
        machine = enrolment.machine_with(session, agent.credential_digest)
        parameters = {"machine": machine.id}
        rows = session.exec(_STARTS, params=parameters).all()
        datasets = machine_cache.all_datasets(session)
        commands = attached_commands.by(session, [environment.id for _, environment, *_ in rows])
        clusters = desired_clusters(session, (environment for _, environment, *_ in rows))
        pairs = [(start, environment) for start, environment, *_ in rows]
        logins = share.desired_guest_logins(session, pairs)
        credentials = environment_credential.for_starts(lab, session, pairs)
        starts = tuple(
            DesiredStart(
                id=start.id,
                wanted=start.wanted,
                has_run=start.ran_at is not None,
                environment_id=environment.id,
                name=environment.name,
                cluster=clusters.get(environment.cluster_id),
                owner=start.owner,
                spec=_spec_of(lab, session, environment, disk),
                startup=secret_records.unsealed_startup(lab, start),
                disk_id=disk.id,
                disk_is_new=disk.made_at is None and disk.copy_of is None,
                is_booked=bool(lease.draws_on) and not start.ran_at,
                host_key=environment.host_key,
                authority=authority,
                credential=credentials.get(start.id),
                # Outsiders' work on lent machines must not get the lab's proxy or its password.
                network=Network() if environment.owner_id == NOBODY else network,
                home=settings.home,
                time_zone=zone or lab.settings.portal.zone,
                may_be_root=settings.root,
                may_nest=settings.nesting,
                datasets=_datasets_of(lab, session, machine, environment, datasets),
                guest_logins=tuple(logins[start.id]),
                cards=tuple(lease.cards),
                command=_command_for(machine, commands.get(environment.id)),
            )
            for start, environment, disk, lease, zone in rows
        )
        # A disk goes only after the last start on it has ended.
        to_delete = set(session.exec(_UNWANTED, params=parameters))
        to_delete -= (in_use := {start.disk_id for start in starts})
        orphans = reported_disks.on(session, machine.id)
        to_delete |= {orphan.disk_id for orphan in orphans if orphan.delete_asked_at}
        owners = {environment.owner_id: start.owner for start, environment, *_ in rows}
        shipments, copies = moves.desired_transfers(session, machine.id)
        desired = DesiredState(
            lab_id=lab.id,
            starts=starts,
            disks_to_delete=tuple(sorted(to_delete)[:_MOST_DELETIONS_AT_ONCE]),
            shipments=tuple(shipments),
            copies=tuple(copies),
            reads=stopped_disks.desired_reads(lab, session, machine.id, in_use),
            sources=tuple(_source(lab, dataset) for dataset in datasets),
            walls=firewall.order(lab, session),
            tickets=tuple(kerberos_tickets.for_machine(lab, session, owners)),
            images_to_remove=tuple(images.removals(session, machine.id)),
            to_fetch=tuple(opening.images_needed(lab, session, machine.id)),
            words=tuple(terminal_messages(lab, session, [start.id for start in starts])),
            self_test=SelfTestOrder(
                request=machine.self_test_requests,
                may_be_root=settings.root,
                may_nest=settings.nesting,
            ),
            activity_seconds=min(60, lab.settings.leases.idle_after.total_seconds() / 2),
            asks_about=tuple(orphan.disk_id for orphan in orphans),
        )
        if machine.is_on_hold:
            return _on_hold(session, desired)
        desired = _with_access(lab, session, desired)
        desired = with_pins(lab, session, machine, desired)
        environments = {environment.id: environment for _, environment in pairs}
        desired = with_snapshots(lab, session, machine, desired, environments)
        return with_loans(session, machine.id, desired)


def _command_for(machine: Machine, task: Task | None) -> CommandSpec | None:
    """An earlier agent would run the command without its files, so it is made to fail instead."""
    if not (task and (order := task.order)):
        return None
    needs_more = order.upload or order.batch_job or task.attempts
    if not needs_more or (machine.inventory and machine.inventory.takes_uploads):
        return order
    text = f'labyard: Ask an admin to upgrade the agent of "{machine.name}". This run needs that.'
    arguments = ("/.labyard/kit/bin/sh", "-c", 'echo "$0" >&2; exit 125', text)
    return order.model_copy(
        update={"arguments": arguments, "entrypoint": "", "looks_for_files": False}
    )


def _spec_of(lab: Lab, session: Session, environment: Environment, disk: Disk) -> Spec:
    """Resolve the image only for a new disk. A disk that exists already has its image."""
    if disk.made_at and not environment.spec.changes_image:
        return environment.spec
    return for_machine(lab, session, environment.spec, environment.owner_id)


def _datasets_of(
    lab: Lab,
    session: Session,
    machine: Machine,
    environment: Environment,
    datasets: Sequence[Dataset],
) -> tuple[DesiredDataset, ...]:
    if not datasets:
        return ()
    rights = dataset_access.rights_of(
        lab, session, session.get_one(Person, environment.owner_id), datasets
    )
    mounted = dataset_access.mounted_for(environment.spec, rights)
    problems = {c.source_id: c.problem for c in (machine.surroundings or HostStatus()).checks}
    return tuple(
        DesiredDataset(
            name=dataset.name,
            source=_source(lab, dataset),
            writable=mounted[dataset.name],
            required=dataset.name in environment.spec.required_datasets,
            problem=problems.get(dataset.id, ""),
        )
        for dataset in datasets
        if dataset.name in mounted
    )


def _source(lab: Lab, dataset: Dataset) -> Source:
    roots = lab.settings.datasets.roots
    return Source(
        id=dataset.id, location=dataset.location, options=tuple(dataset.options), roots=roots
    )


def _on_hold(session: Session, desired: DesiredState) -> DesiredState:
    """Leave out all work. The machine's credential may have been revoked after the backup."""
    tickets = () if restore_hold.is_access_unconfirmed(session) else desired.tickets
    harmless = {"sources": desired.sources, "walls": desired.walls, "tickets": tickets}
    return DesiredState.model_validate({"lab_id": desired.lab_id, "is_on_hold": True, **harmless})


def _with_access(lab: Lab, session: Session, desired: DesiredState) -> DesiredState:
    changes: dict[str, object] = {}
    if record := access_record.sealed(lab, session):
        changes |= {"access_record": record.text, "access_revision": record.revision}
    if sources := restore_hold.doubted_sources(session):
        ids = [start.environment_id for start in desired.starts]
        owned = select(Environment.id).join(Person).where(col(Person.source).in_(sources))
        doubted = set(session.exec(owned.where(col(Environment.id).in_(ids))))
        changes["starts"] = tuple(
            _without_new_mounts(start) if start.environment_id in doubted else start
            for start in desired.starts
        )
    return desired.model_copy(update=changes)


def _without_new_mounts(start: DesiredStart) -> DesiredStart:
    """An agent keeps a dataset with a problem mounted if it is, and does not mount it otherwise."""
    doubt = {"problem": _UNCONFIRMED, "required": False}
    datasets = tuple(dataset.model_copy(update=doubt) for dataset in start.datasets)
    return start.model_copy(update={"datasets": datasets})
