"""Pins a run to one version of its image, and gets that version to each of its machines.

The portal sees neither Docker nor a registry, so it asks machines. Each question is an `ImagePin`.

1. At submission, one machine is asked what the name stands for. If it cannot get the image, the
   other suitable machines are asked whether they have it. The first version reported is the run's.
2. A machine that is given a task is asked for exactly that version. If neither its Docker nor a
   registry has it, it copies it from a machine that has. Only then is it sent the start.
3. If that fails too, the tasks go back to waiting, for the machine that has the version.

A saved image needs none of this, since it is named by its SHA-256.
"""

import secrets
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import bindparam
from sqlmodel import Session, col, select

from backend.allocator import filters
from backend.protocol.messages import Observed, Report, Wanted
from backend.protocol.pins import ImageVersion
from backend.services.accounts.notifications import notify
from backend.services.core import Lab, topics
from backend.services.fleet import capacity, machine_states
from backend.services.scheduler.deletion import begin_deletion
from backend.services.scheduler.placement_requests import request_for_spec
from backend.services.workloads.runs import endings, records
from backend.store.tables import Ending, Environment, ImagePin, Machine, Person, Run, Start, Task

_SECONDS_TO_WAIT, _SECONDS_BETWEEN_CHECKS = 5, 0.03

IS_PENDING = (col(ImagePin.version).is_(None), col(ImagePin.problem) == "")
# The starts of runs that no machine has begun. A cluster's members are not pinned, and a
# later attempt has its image under its disk.
_NOT_BEGUN = (
    select(Run, Start, Task)
    .select_from(Start)
    .join(Task, col(Task.environment_id) == Start.environment_id)
    .join(Run, col(Run.id) == Task.submission_id)
    .join(Environment, col(Environment.id) == Start.environment_id)
    .where(col(Start.ended_at).is_(None), col(Task.ended_at).is_(None))
    .where(Start.wanted == Wanted.RUNNING, Start.observed == Observed.UNKNOWN)
    .where(col(Environment.cluster_id).is_(None), col(Task.began_at).is_(None))
    .order_by(col(Start.created_at), Start.id)
)
_NOT_BEGUN_ON = _NOT_BEGUN.where(col(Start.machine_id) == bindparam("machine"))
_OF_RUNS = select(ImagePin).where(col(ImagePin.submission_id).in_(bindparam("ids")))


def begin(lab: Lab, session: Session, run: Run) -> None:
    """Call this in the transaction that submits the run, after its first tasks are placed."""
    if run.ended_at or _is_a_saved_image(run):
        return
    pins = _RunPins.read(lab, session, run)
    if not pins.waiting and (machines := pins.suitable_machines()):
        pins.ask(machines[0])
    pins.advance()


def wait_until_fixed(lab: Lab, run_id: int | None) -> None:
    """Wait, so that a script that rebuilds the image after submitting cannot change the run."""
    deadline = time.monotonic() + _SECONDS_TO_WAIT
    unanswered = (
        select(Machine)
        .join(ImagePin, col(ImagePin.machine_id) == Machine.id)
        .where(ImagePin.submission_id == run_id, *IS_PENDING)
        .where(col(ImagePin.wanted).is_(None), ImagePin.step == "")
    )
    while time.monotonic() < deadline:
        with lab.database.read() as session:
            if not any(_is_online(lab, machine) for machine in session.exec(unanswered).all()):
                return
        time.sleep(_SECONDS_BETWEEN_CHECKS)


def advance_all(lab: Lab, session: Session) -> None:
    pending = select(Run).join(ImagePin).where(*IS_PENDING)
    due = [*session.exec(pending), *(row[0] for row in session.exec(_NOT_BEGUN))]
    for run in {run.id: run for run in due}.values():
        if not run.ended_at and not _is_a_saved_image(run):
            _RunPins.read(lab, session, run).advance()


def record(lab: Lab, session: Session, machine: Machine, report: Report) -> None:
    for reported in report.pins:
        pin = session.get(ImagePin, reported.id)
        if not pin or pin.machine_id != machine.id or not pin.is_pending:
            continue
        answer = (reported.version, reported.problem, reported.step)
        if (pin.version, pin.problem, pin.step) != answer:
            pin.version, pin.problem, pin.step = answer
            if not pin.is_pending:
                _announce(session, pin)
            _RunPins.read(lab, session, session.get_one(Run, pin.submission_id)).advance()


def starts_to_withhold(session: Session, machine: Machine) -> set[str]:
    """Return the ids of the starts whose image is not ready on the machine yet."""
    if not _can_pin(machine):
        return set()
    unbegun = session.exec(_NOT_BEGUN_ON, params={"machine": machine.id}).all()
    if not unbegun:
        return set()
    ids = {run.id for run, _, _ in unbegun}
    pins = session.exec(_OF_RUNS, params={"ids": list(ids)}).all()
    pinned = {pin.submission_id for pin in pins}
    ready = {pin.submission_id for pin in pins if pin.version and pin.machine_id == machine.id}
    return {
        start.id
        for run, start, _ in unbegun
        if run.id not in ready and (run.id in pinned or _needs_a_pin(run))
    }


@dataclass
class _RunPins:
    lab: Lab
    session: Session
    run: Run
    pins: dict[str, ImagePin]
    """The keys here and in `waiting` are machine ids."""
    waiting: dict[str, list[tuple[Start, Task]]]

    @classmethod
    def read(cls, lab: Lab, session: Session, run: Run) -> "_RunPins":
        pins = select(ImagePin).where(ImagePin.submission_id == run.id).order_by(ImagePin.id)
        waiting = defaultdict(list)
        for _, start, task in session.exec(_NOT_BEGUN.where(Run.id == run.id)).all():
            if _can_pin(session.get_one(Machine, start.machine_id)):
                waiting[start.machine_id].append((start, task))
        by_machine = {pin.machine_id: pin for pin in session.exec(pins)}
        return cls(lab, session, run, by_machine, dict(waiting))

    def advance(self) -> None:
        if not self.pins and not (self.waiting and _needs_a_pin(self.run)):
            return
        if ready := [pin for pin in self.pins.values() if pin.version]:
            self._distribute(ready)
        else:
            self._resolve()
        self._show_progress()

    def suitable_machines(self) -> list[Machine]:
        """List the machines that could run it if they were empty, the available ones first."""
        owner = self.session.get_one(Person, self.run.owner_id)
        spec = self.run.spec
        request = request_for_spec(self.lab, self.session, owner, spec, None).gang.first
        suitable = {
            machine.id: bool(machine.unavailable)
            for machine in capacity.machines(self.lab, self.session)
            if not filters.of_hardware(request.spec, machine)
            and not filters.of_resources(request, machine, machine.offered)
        }
        machines = self.session.exec(select(Machine).where(col(Machine.id).in_(suitable)))
        return sorted(filter(_can_pin, machines), key=lambda row: (suitable[row.id], row.name))

    def ask(
        self,
        machine: Machine,
        wanted: ImageVersion | None = None,
        may_pull: bool = True,
        source: Machine | None = None,
    ) -> None:
        """Each question has a new id, so that a late answer to an earlier one is ignored."""
        self._withdraw(machine.id)
        pin = ImagePin(
            submission_id=self.run.id,
            machine_id=machine.id,
            wanted=wanted,
            may_pull=may_pull,
            source_id=source.id if source else None,
            secret=secrets.token_hex(32) if source else None,
        )
        self.session.add(pin)
        self.pins[machine.id] = pin
        _announce(self.session, pin)

    def _resolve(self) -> None:
        """No machine has reported a version yet."""
        pins = self.pins.values()
        if any(pin.is_pending and _is_online(self.lab, self._machine(pin)) for pin in pins):
            return
        with_tasks = [self.session.get_one(Machine, key) for key in self.waiting]
        suitable = self.suitable_machines()
        # Each machine has its own build of the default image. Asking the same machine each time
        # means that the others copy one build, and not one for each array.
        in_order = with_tasks + suitable if self.run.spec.image else suitable + with_tasks
        unasked = {
            machine.id: machine
            for machine in in_order
            if machine.id not in self.pins and _is_online(self.lab, machine)
        }
        failure = next((pin.problem for pin in pins if pin.problem and pin.may_pull), None)
        # A wrong name must not make every machine try the registry.
        for machine in list(unasked.values())[: None if failure else 1]:
            self.ask(machine, may_pull=not failure)
        if failure and not unasked:
            record = records.of(self.session, self.run)
            detail = f"It did not start. {failure}"
            endings.stop_all(self.lab, self.session, record, Ending.FAILED, detail)

    def _distribute(self, ready: Sequence[ImagePin]) -> None:
        # The pin that resolved the name has no `wanted`.
        first = min(ready, key=lambda pin: pin.wanted is not None)
        assert first.version
        if not self.run.image_id:
            self.run.image_id = f"sha256:{first.version.base}"
            topics.announce(self.session, topics.environments(self.run.owner_id))
            for machine_id in self.pins.keys() - {first.machine_id}:
                self._withdraw(machine_id)
        for machine_id in list(self.waiting):
            machine, pin = self.session.get_one(Machine, machine_id), self.pins.get(machine_id)
            if not pin:
                self.ask(machine, first.version)
            elif pin.version and not self.run.array:
                self.run.image_id = f"sha256:{pin.version.base}"
            elif pin.problem and not pin.source_id and (source := self._source(machine, ready)):
                self.ask(machine, source.version, source=self._machine(source))
            elif pin.problem:
                self._requeue(machine, self._machine(first), pin.problem)
            elif pin.is_pending and pin.source_id:
                sender = self.session.get_one(Machine, pin.source_id)
                if machine_states.state_of(self.lab, sender) == "offline":
                    pin.problem = f'It could not be copied from "{sender.name}", which is offline.'
                    _announce(self.session, pin)

    def _source(self, machine: Machine, ready: Sequence[ImagePin]) -> ImagePin | None:
        for pin in ready:
            other = self._machine(pin)
            is_reporting = machine_states.state_of(self.lab, other) != "offline"
            if is_reporting and _architecture(other) == _architecture(machine):
                return pin
        return None

    def _requeue(self, machine: Machine, holder: Machine, problem: str) -> None:
        """Make the machine's tasks wait again. This is safe, because they have not begun."""
        run, architecture = self.run, _architecture(holder)
        is_alike = architecture == _architecture(machine)
        limit = {"machine": holder.name} if is_alike else {"architecture": architecture}
        hardware = run.spec.hardware.model_copy(update=limit)
        run.spec = run.spec.model_copy(update={"hardware": hardware})
        for start, task in self.waiting.pop(machine.id):
            task.environment_id = task.order = None
            environment = self.session.get_one(Environment, start.environment_id)
            begin_deletion(self.lab, self.session, environment, purge=True)
        where = holder.name if is_alike else f"{architecture} machines"
        subject = f"Run {run.id} uses only {where}"
        text = (
            f"{subject} from now on, so that it uses only one version of its image. Machine "
            f'"{machine.name}" cannot get that version. {problem}'
        )
        owner = self.session.get_one(Person, run.owner_id)
        notify(self.lab, self.session, owner, "run-image", subject, text, once=run.id)

    def _show_progress(self) -> None:
        for machine_id, tasks in self.waiting.items():
            pin = self.pins.get(machine_id)
            step = pin.step if pin else ""
            for start, _ in tasks:
                detail = "" if pin and pin.version else step or "Fetching the image"
                if start.detail != detail:
                    start.detail = detail
                    topics.announce(self.session, topics.environments(self.run.owner_id))

    def _withdraw(self, machine_id: str) -> None:
        if pin := self.pins.pop(machine_id, None):
            self.session.flush()
            self.session.delete(pin)
            _announce(self.session, pin)

    def _machine(self, pin: ImagePin) -> Machine:
        return self.session.get_one(Machine, pin.machine_id)


def _announce(session: Session, pin: ImagePin) -> None:
    topics.announce(
        session, *(topics.machine(key) for key in (pin.machine_id, pin.source_id) if key)
    )


def _is_a_saved_image(run: Run) -> bool:
    return bool(run.spec.origin and run.spec.origin.digest)


def _needs_a_pin(run: Run) -> bool:
    """A single run that starts at once with the default image sees only one version anyway."""
    return bool(run.spec.image or run.array) and not _is_a_saved_image(run)


def _can_pin(machine: Machine) -> bool:
    """Agents are upgraded after the portal, and an earlier one would never answer."""
    return bool(machine.inventory and machine.inventory.pins_images)


def _is_online(lab: Lab, machine: Machine) -> bool:
    return machine_states.state_of(lab, machine) == "online"


def _architecture(machine: Machine) -> str:
    return machine.inventory.architecture if machine.inventory else ""
