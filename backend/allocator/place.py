"""Filter, score, explain."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from backend.allocator import cards, explanations
from backend.allocator.calendar import free_room
from backend.allocator.filters import shortfalls
from backend.allocator.model import Machine, Misfit, Placement, Refusal, Request, Shortfall
from backend.allocator.scoring import best_fit


def place(machines: Sequence[Machine], request: Request, now: datetime) -> Placement | Refusal:
    candidates = [machine for machine in machines if request.disk_on in (None, machine.id)]
    fitting, misfits = [], []
    for machine in candidates:
        if machine.unavailable:
            misfits.append(Misfit(machine, (Shortfall("machine"),)))
            continue
        room = free_room(machine, request.starts_at, request.ends_at, now)
        if short := shortfalls(request, machine, room):
            misfits.append(Misfit(machine, short))
        else:
            fitting.append((machine, room))
    if fitting:
        machine, room = best_fit(request, fitting)
        reason = explanations.why_here(request, machine, room, len(fitting))
        return Placement(machine, reason, cards.pick(request.spec, room.cards))

    well = [replace(machine, serves={}, dead_mounts=()) for machine in candidates]
    when_empty = [Misfit(m, shortfalls(request, m, m.offered)) for m in well]
    if when_empty and all(misfit.shortfalls for misfit in when_empty):
        return explanations.why_never(request, when_empty)
    return explanations.why_not_now(request, misfits)
