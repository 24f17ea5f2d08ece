"""An allocation is one start of an environment with its lease. Its state is what people see."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol

from sqlmodel import Session, col, select

from backend.protocol.messages import Observed, Wanted
from backend.services.accounts.notifications import earlier, notify
from backend.services.core import Lab, topics
from backend.services.fleet import attached_commands
from backend.store.tables import NOBODY, Environment, Lease, Person, Start

State = Literal[
    "waiting", "starting", "running", "stopping", "stopped", "failed", "deleting", "unknown"
]

AT_WORK = (col(Start.is_held_back).is_(False), Start.wanted == Wanted.RUNNING)

_OLDEST_FIRST = (
    select(Environment, Person, Start, Lease)
    .select_from(Start)
    .join(Environment, col(Environment.id) == Start.environment_id)
    .join(Person, col(Person.id) == Environment.owner_id)
    .join(Lease, col(Lease.id) == Start.lease_id)
    .order_by(col(Start.created_at), Start.id)
)


class LastStart(Protocol):
    """A `Start`, or a row with these of its columns."""

    wanted: Wanted
    observed: Observed
    is_held_back: bool
    ran_at: datetime | None
    ended_at: datetime | None


def is_stopping(start: LastStart) -> bool:
    return start.wanted is Wanted.STOPPED or start.observed is Observed.STOPPING


def word_for(
    last: LastStart | None, is_being_deleted: bool, is_queued: bool, is_silent: bool
) -> State:
    if is_being_deleted:
        return "deleting"
    if is_queued:
        return "waiting"
    if not last or last.ended_at:
        return "failed" if last and last.observed is Observed.FAILED else "stopped"
    if last.is_held_back:
        return "waiting"
    if is_silent:
        return "unknown"
    if is_stopping(last):
        return "stopping"
    if last.observed is Observed.RUNNING:
        return "running"
    # A VM that is rebooted from inside is starting again, although it has run.
    return "starting" if last.observed is Observed.STARTING or not last.ran_at else "unknown"


@dataclass(frozen=True)
class Allocation:
    environment: Environment
    owner: Person
    start: Start
    lease: Lease

    @property
    def name(self) -> str:
        return self.environment.name

    @property
    def full_name(self) -> str:
        return f"{self.owner.name}/{self.name}"

    @property
    def is_stopping(self) -> bool:
        return is_stopping(self.start)

    @property
    def is_resizing(self) -> bool:
        return bool(self.start.next_spec) or (self.start.is_resizing and not self.is_stopping)

    def announce(self, session: Session) -> None:
        machine = topics.machine(self.start.machine_id)
        topics.announce(session, topics.CAPACITY, machine, topics.environments(self.owner.id))
        if self.environment.cluster_id:  # The other members' machines must know where it is.
            topics.announce(session, topics.ALL_MACHINES)

    def was_notified(self, session: Session, topic: str, once: object) -> bool:
        key = f"{self.start.id}:{once}"
        return self._is_spared(session, topic) or bool(earlier(session, self.owner, topic, key))

    def notify(
        self, lab: Lab, session: Session, topic: str, subject: str, text: str, once: object = None
    ) -> None:
        """Notify the owner. `subject` follows the environment's name."""
        if self._is_spared(session, topic):
            return
        once = once and f"{self.start.id}:{once}"
        subject = f'Environment "{self.name}" {subject}'
        notify(lab, session, self.owner, topic, subject, text, once=once, on=self.start)

    def notify_of_failure(self, lab: Lab, session: Session, reason: str) -> None:
        self.notify(
            lab,
            session,
            "failed",
            "did not start",
            f'Environment "{self.name}" did not start. {reason}',
        )

    def _is_spared(self, session: Session, topic: str) -> bool:
        """A run has one notification of its end. An array would send each of these 500 times."""
        is_routine = topic in ("failed", "stopped", "guarantee-ending", "idle")
        return is_routine and attached_commands.of(session, self.environment.id) is not None


def present(session: Session, *conditions: Any) -> list[Allocation]:
    """The allocations that have not ended, the oldest first. Lent environments are left out."""
    return of_any_time(session, col(Start.ended_at).is_(None), Person.id != NOBODY, *conditions)


def of_any_time(session: Session, *conditions: Any) -> list[Allocation]:
    return [Allocation(*row) for row in session.exec(_OLDEST_FIRST.where(*conditions))]


def of(session: Session, environment: Environment) -> Allocation | None:
    return next(iter(present(session, Start.environment_id == environment.id)), None)
