"""Decides who may read or write an environment's files, and goes on checking while they do."""

import asyncio
import posixpath
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import asyncssh

from backend.connect.environment import SshTarget, Unreachable
from backend.protocol import files
from backend.protocol.files import FileError
from backend.services.accounts import account_status
from backend.services.accounts.transactions import write_transaction
from backend.services.core import Actor, Conflict, Forbidden, Invalid, Lab, NotFound, Problem, audit
from backend.services.core.errors import Unavailable
from backend.services.core.health import OUTAGES
from backend.services.workloads import stopped_disks
from backend.services.workloads.environments import enter, records, view
from backend.services.workloads.environments.share import connect_through
from backend.services.workloads.stopped_disks import ReadableDisk

_SECONDS_BETWEEN_CHECKS, _SECONDS_BETWEEN_RENEWALS = 1, 60
_SECONDS_TO_START_SFTP = 30


@dataclass(frozen=True)
class Place:
    """A path in an environment, as a request names it."""

    name: str
    owner: str | None
    path: str
    """A relative path, or one that begins with ~/, is in the owner's home."""
    reauthenticate: Callable[[], Actor] = field(repr=False)
    """Raises if the token or the sign-in of the request has ended."""


@dataclass
class Access:
    lab: Lab
    place: Place
    environment_id: str
    source: SshTarget | ReadableDisk
    path: str
    """The absolute path."""
    _checked_at: float = field(default_factory=time.monotonic)
    _renewed_at: float = field(default_factory=time.monotonic)

    async def check(self) -> None:
        """Call this for each piece of a copy. It raises once the person's access has ended."""
        if time.monotonic() > self._checked_at + _SECONDS_BETWEEN_CHECKS:
            await asyncio.to_thread(self._check)
            self._checked_at = time.monotonic()

    def _check(self) -> None:
        lab, place = self.lab, self.place
        try:
            actor = place.reauthenticate()
            with lab.database.read() as session:
                record = records.find(lab, session, actor, place.name, place.owner)
            _must_be_allowed(lab, record)
            if record.environment.id != self.environment_id:
                raise NotFound(f'Environment "{record.name}" was deleted.')
            is_due = time.monotonic() > self._renewed_at + _SECONDS_BETWEEN_RENEWALS
            if is_due and isinstance(self.source, ReadableDisk):
                stopped_disks.renew(lab, self.source)
                self._renewed_at = time.monotonic()
        except OUTAGES:
            pass  # Like a shell, a copy goes on while the database is down.


def begin(lab: Lab, actor: Actor, place: Place, action: str | None) -> Access:
    """`action` is for the audit log. A read-only token is refused, since homes hold secrets."""
    with write_transaction(lab, actor) as session:
        record = records.find(lab, session, actor, place.name, place.owner)
        _must_be_allowed(lab, record)
        start, name = record.allocation and record.allocation.start, record.name
        source: SshTarget | ReadableDisk
        if start and not start.is_held_back:
            if not (record.running and start.ran_at and start.endpoint):
                state = "stopping" if not record.running else "starting"
                if view.state_of(lab, record) == "unknown":
                    raise Conflict(view.detail_of(lab, actor, record), "machine_away")
                raise Conflict(f'Environment "{name}" is {state}. Try again in a moment.', "busy")
            source, home = enter.target_of(lab, actor, record), start.owner.home_path
        elif action == "upload":
            step = f"Start it first: labyard start {name}"
            if "start" not in record.rights:
                step = f'User "{record.owner.name}" can start it.'
            raise Conflict(
                f'Environment "{name}" must be running to receive files. {step}', "not_running"
            )
        else:
            # A guest cannot start it, so a stop is also how the owner closes their home to them.
            is_owner = record.owner.id == actor.id
            source = stopped_disks.open_disk(lab, session, record.environment, is_owner)
            home = source.owner.home_path
        path = _absolute(place.path, home)
        if action:
            subject, detail = record.full_name, files.shown(path)
            audit.record(lab, session, actor, f"environment.{action}", subject, detail)
        return Access(lab, place, record.environment.id, source, path)


@asynccontextmanager
async def sftp_of(lab: Lab, target: SshTarget) -> AsyncIterator[asyncssh.SFTPClient]:
    try:
        connection = await connect_through(lab, target)
    except Unreachable as error:
        raise Unavailable(str(error), "unreachable") from None
    try:
        async with asyncio.timeout(_SECONDS_TO_START_SFTP):
            sftp = await connection.start_sftp_client(path_encoding=None)
        yield sftp
    except (asyncssh.Error, OSError):
        text = f'The connection to "{target.name}" was lost. Try again.'
        raise Unavailable(text, "unreachable") from None
    finally:
        connection.abort()


def problem_of(name: str, error: FileError) -> Problem:
    kinds: dict[files.Code, type[Problem]] = {
        "no_such_file": NotFound,
        "permission_denied": Forbidden,
    }
    text = str(error)
    return kinds.get(error.code, Conflict)(f"{name}:{text}" if text[0] == "/" else text, error.code)


def _must_be_allowed(lab: Lab, record: records.Record) -> None:
    if "enter" not in record.rights:
        raise Forbidden(
            f'Only "{record.owner.name}" may open the files of "{record.name}", unless they share '
            "it."
        )
    if not account_status.is_active(lab, record.owner):
        raise Conflict(f'User "{record.owner.name}" may not use this lab.', "owner_gone")
    if record.environment.delete_asked_at:
        raise Conflict(f'Environment "{record.name}" is being deleted.', "being_deleted")


def _absolute(path: str, home: str) -> str:
    if "\0" in path or len(files.as_bytes(path)) > files.LONGEST_PATH:
        raise Invalid(
            f"path can have up to {files.LONGEST_PATH} bytes, and no null byte.", field="path"
        )
    if path.partition("/")[0] == "~":
        path = path[1:].lstrip("/")
    return posixpath.join(home, path) if path else home
