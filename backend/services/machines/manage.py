"""Admins label machines, let their cards be shared, and drain them."""

from sqlmodel import Session, select

from backend.protocol.hardware import Labels
from backend.protocol.names import folded
from backend.protocol.quantities import quoted
from backend.services import audit, topics
from backend.services.acting import change as changing
from backend.services.actors import Actor
from backend.services.errors import NotFound
from backend.services.lab import Lab
from backend.services.machines import view
from backend.services.requests import Description, Request
from backend.services.reservations import repair
from backend.store.changes import announce
from backend.store.tables import Machine


class MachineChange(Request):
    """What is left out stays as it is."""

    labels: Labels | None = None
    shares_cards: bool | None = None
    drained: bool | None = None
    """It then takes nothing new and renews nothing. What runs there runs on."""
    reason: Description = ""
    """For draining it."""


def change(lab: Lab, actor: Actor, name: str, request: MachineChange) -> view.MachineView:
    actor.must_be_admin("change machines")
    with changing(lab, actor) as session:
        machine = named(session, name)
        if request.labels is not None:
            machine.labels = sorted(set(request.labels))
        if request.shares_cards is not None:
            machine.shares_cards = request.shares_cards
        if request.drained is not None:
            machine.drained = request.reason if request.drained else None
            repair.mend(lab, session)
        detail = request.model_dump_json(exclude_defaults=True)
        audit.record(lab, session, actor, "machine.change", machine.name, detail)
        announce(session, topics.ROOM)
    return next(one for one in view.listing(lab, actor) if one.name == machine.name)


def named(session: Session, name: str) -> Machine:
    if machine := session.exec(select(Machine).where(Machine.name == folded(name))).first():
        return machine
    raise NotFound(f"There is no machine named {quoted(name)}.")
