"""Reads the files of a disk that is not in use, through its machine's agent.

A read is part of the machine's desired state only while no start uses the disk. The agent checks
that before it sends each block, so a reader needs no lock, and a start never waits for one.
"""

import asyncio
import hmac
import json
import time
from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass, field
from datetime import timedelta
from ipaddress import IPv4Address, IPv6Address

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.connect import stopped_disk
from backend.protocol.files import Head, Query
from backend.protocol.messages import Owner
from backend.protocol.moves import DiskQuery, ReadOrder, TransferEndpoint
from backend.services.accounts import person_records
from backend.services.core import Conflict, Lab, topics
from backend.services.core.errors import Unavailable
from backend.services.fleet import disk_copies, machine_states
from backend.store.tables import Disk, Environment, Machine, Person, Start

_OPEN_FOR = timedelta(minutes=10)
_SECONDS_FOR_THE_AGENT = 15

_BEING_READ = (
    select(Disk.id, Environment)
    .join(Environment, col(Environment.id) == Disk.environment_id)
    .where(col(Disk.machine_id) == bindparam("machine"), col(Disk.deleted_at).is_(None))
    .where(col(Disk.read_until) > bindparam("now"), *disk_copies.IS_ORIGINAL)
    .order_by(Disk.id)
)


@dataclass(frozen=True)
class ReadableDisk:
    """Only a permission check creates one."""

    id: str
    name: str
    """The name of its environment."""
    machine_id: str
    address: IPv4Address | IPv6Address | None
    """Where the gateway last reached its machine."""
    owner: Owner
    may_read_home: bool
    secret: str = field(repr=False)


def open_disk(
    lab: Lab, session: Session, environment: Environment, may_read_home: bool
) -> ReadableDisk:
    """Order the machine to serve the disk. The caller has checked that no start uses it."""
    name = environment.name
    if not ((disk := disk_copies.disk_of(session, environment)) and disk.made_at):
        raise Conflict(f'Environment "{name}" has not run yet, so it has no files.', "no_disk")
    machine = session.get_one(Machine, disk.machine_id)
    if problem := _problem_of(lab, machine):
        raise Conflict(
            f'The disk of "{name}" is on "{machine.name}", which {problem}.', "machine_away"
        )
    _keep_open(lab, session, disk)
    start = session.get_one(Start, environment.start_id)
    address = start.endpoint.address if start.endpoint and start.machine_id == machine.id else None
    owner = person_records.as_owner(session, session.get_one(Person, environment.owner_id))
    secret = _secret(lab, disk.id, environment)
    return ReadableDisk(disk.id, name, machine.id, address, owner, may_read_home, secret)


def renew(lab: Lab, disk: ReadableDisk) -> None:
    """Call this every few minutes during a long read."""
    with lab.database.write() as session:
        _keep_open(lab, session, session.get_one(Disk, disk.id))


def desired_reads(
    lab: Lab, session: Session, machine_id: str, in_use: Collection[str]
) -> tuple[ReadOrder, ...]:
    rows = session.exec(_BEING_READ, params={"machine": machine_id, "now": lab.now()})
    return tuple(
        ReadOrder(secret=_secret(lab, key, environment), disk_id=key, kind=environment.spec.kind)
        for key, environment in rows
        if key not in in_use
    )


async def answer(lab: Lab, disk: ReadableDisk, query: Query) -> AsyncGenerator[Head | bytes, None]:
    """Yield the head, and then the bytes. This reads what the disk's owner could read inside."""
    owner, deadline = disk.owner, time.monotonic() + _SECONDS_FOR_THE_AGENT
    asked = DiskQuery(
        query=json.dumps(query),
        name=owner.name,
        uid=owner.uid,
        gid=owner.gid,
        gids=tuple(group.gid for group in owner.groups),
        home=owner.home_path,
        may_read_home=disk.may_read_home,
    )
    while True:
        listener = await asyncio.to_thread(_listener_of, lab, disk)
        try:
            async with aclosing(stopped_disk.answer(listener, disk.secret, asked)) as parts:
                async for part in parts:
                    yield part
            return
        except (stopped_disk.NotReady, stopped_disk.ReadFailed) as error:
            if isinstance(error, stopped_disk.ReadFailed) or time.monotonic() > deadline:
                text = f'The disk of "{disk.name}" cannot be read: {error}.'
                raise Unavailable(text, "unreachable") from None
        await asyncio.sleep(0.1)


def _problem_of(lab: Lab, machine: Machine) -> str:
    if machine.retired_at:
        return "has been retired"
    if machine_states.state_of(lab, machine) == "offline":
        return "is not reporting. Try again later"
    if machine.is_on_hold:
        return "waits until an admin has accepted the lab's restore"
    if not (machine.surroundings and machine.surroundings.reads_disks):
        return "needs a newer agent to read a stopped disk. Start the environment, or ask an admin"
    return ""


def _keep_open(lab: Lab, session: Session, disk: Disk) -> None:
    if not disk.read_until or disk.read_until < lab.now() + _OPEN_FOR / 2:
        disk.read_until = lab.now() + _OPEN_FOR
        topics.announce(session, topics.machine(disk.machine_id))


def _secret(lab: Lab, disk_id: str, environment: Environment) -> str:
    """It changes with each start, so a reader that slept through one cannot go on afterwards."""
    message = f"read {disk_id} {environment.start_id}".encode()
    return hmac.new(lab.keys.credentials, message, "sha256").hexdigest()


def _listener_of(lab: Lab, disk: ReadableDisk) -> TransferEndpoint:
    with lab.database.read() as session:
        status = session.get_one(Machine, disk.machine_id).surroundings
    listener = (status and status.dock) or TransferEndpoint()
    # On the portal's own host this is loopback, which the listener does not name.
    is_local = disk.address and disk.address.is_loopback
    first = (disk.address,) if is_local else ()
    return listener.model_copy(update={"addresses": (*first, *listener.addresses)})
