"""Admins label machines, allow GPU sharing, reserve resources for other uses, and drain them."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from backend.protocol.amounts import AnyNumber, AnySize
from backend.protocol.hardware import Labels, listed
from backend.protocol.messages import HostStatus
from backend.protocol.names import folded
from backend.protocol.quantities import quoted, show_cpus, show_size
from backend.services.accounts.transactions import write_transaction
from backend.services.admin.machines import view
from backend.services.core import Actor, Description, Invalid, Lab, Request, audit, topics
from backend.services.fleet import host_status
from backend.services.fleet.machine_records import named
from backend.services.scheduler.reservations import repair
from backend.store.tables import Machine, ReservedResources


class MachineChange(Request):
    """A field that is left out keeps its value."""

    labels: Labels | None = None
    shares_cards: bool | None = None
    drained: bool | None = None
    """On a drained machine, nothing starts and no guarantee is renewed. Running work continues."""
    reason: Description = ""
    """The reason for draining it."""
    held_cpus: AnyNumber | None = None
    """The CPUs to set aside for use outside Labyard. Running environments are not stopped."""
    held_memory: AnySize | None = None
    held_cards: Annotated[list[str], Field(max_length=1024), BeforeValidator(listed)] | None = None
    """The UUIDs of the GPUs to set aside for use outside Labyard."""
    forget_missing_cards: bool = False
    """Stop reporting GPUs as missing, after they were removed from the machine."""


def change(lab: Lab, actor: Actor, name: str, request: MachineChange) -> view.MachineView:
    actor.must_be_admin("change machines")
    with write_transaction(lab, actor) as session:
        machine = named(session, name)
        if request.labels is not None:
            machine.labels = sorted(set(request.labels))
        if request.shares_cards is not None:
            machine.shares_cards = request.shares_cards
        if request.drained is not None:
            machine.drained = request.reason if request.drained else None
            machine.is_retiring &= request.drained
        machine.held_back = _held_back(machine, request)
        if request.forget_missing_cards:
            host_status.forget_missing_gpus(machine)
        topics.announce(session, topics.CAPACITY, topics.machine(machine.id))
        repair.repair_all(lab, session)
        detail = request.model_dump_json(exclude_defaults=True)
        audit.record(lab, session, actor, "machine.change", machine.name, detail)
    return view.show(lab, actor, machine.name)


def _held_back(machine: Machine, request: MachineChange) -> ReservedResources:
    held, offer = dict(machine.held_back or ReservedResources()), machine.inventory
    if request.held_cpus is not None:
        held["cpu_millis"] = round(request.held_cpus * 1000)
        if held["cpu_millis"] > (most := offer.cpu_millis if offer else 0):
            raise Invalid(f"held_cpus may be at most {show_cpus(most)}.", field="held_cpus")
    if request.held_memory is not None:
        held["memory_bytes"] = request.held_memory
        if request.held_memory > (most := offer.memory_bytes if offer else 0):
            raise Invalid(f"held_memory may be at most {show_size(most)}.", field="held_memory")
    if request.held_cards is not None:
        found = (machine.surroundings or HostStatus()).cards.found
        uuids = {folded(gpu.uuid): gpu.uuid for gpu in found if not gpu.is_split}
        for typed in request.held_cards:
            if folded(typed) not in uuids:
                raise Invalid(
                    f'held_cards names {quoted(typed)}, and "{machine.name}" has '
                    f"{', '.join(uuids.values()) or 'no GPU'}.",
                    field="held_cards",
                )
        held["cards"] = sorted({uuids[folded(typed)] for typed in request.held_cards})
    return ReservedResources(**held)
