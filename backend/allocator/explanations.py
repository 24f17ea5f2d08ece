"""Placements and refusals in the asker's words."""

from collections.abc import Sequence

from backend.allocator.model import Machine, Misfit, Refusal, Request, Room, Shortfall
from backend.protocol.quantities import show_cpus, show_size

_MACHINES_NAMED = 4
_OF_CARDS = ("gpus", "gpu_memory")


def why_here(request: Request, machine: Machine, room: Room, fitting: int) -> str:
    if request.disk_on:
        return f"Its disk is on {machine.name}."
    if fitting == 1:
        return f"{machine.name} was the only machine with room."
    spec = request.spec
    left = _size(room.cpu_millis - spec.cpu_millis, room.memory_bytes - spec.memory_bytes)
    return f"{machine.name} was the closest fit of {fitting} machines with room, leaving {left}."


def why_not_now(request: Request, misfits: Sequence[Misfit]) -> Refusal:
    if not misfits:
        return Refusal(False, "The lab has no machines yet. Ask an admin to add one.", {})
    spec, reasons = request.spec, _reasons(misfits, "free")
    nearest = sorted(misfits, key=lambda misfit: -_share_that_fits(misfit))
    named = [f"{m.machine.name} {reasons[m.machine.name]}" for m in nearest[:_MACHINES_NAMED]]
    size = _size(spec.cpu_millis, spec.memory_bytes)
    size = f"{_gpus(spec.gpus)}, {size}" if spec.gpus else size
    if request.disk_on:
        sentence = f"The machine with its disk has no room for {size} now: {named[0]}."
        return Refusal(False, f"{sentence} Try again later.", reasons)
    sentence = f"No machine has room for {size} now: {'; '.join(named)}."
    step = "Try again later."
    if _share_that_fits(nearest[0]) > 0:
        step = "Ask for less, or try again later."
    return Refusal(False, f"{sentence} {step}", reasons)


def why_never(request: Request, misfits: Sequence[Misfit]) -> Refusal:
    """`misfits` are the machines as they would be with nothing on them."""
    reasons = _reasons(misfits, "in all")
    for shortfall in misfits[0].shortfalls:
        # A machine without cards has none of that memory either.
        alike = {shortfall.what, *(_OF_CARDS if shortfall.what in _OF_CARDS else ())}
        same = [s for misfit in misfits for s in misfit.shortfalls if s.what in alike]
        if len(same) == len(misfits):
            closest = max(same, key=lambda s: (s.what == "gpus" and s.free > 0, s.free))
            return Refusal(True, _beyond_all(request, closest), reasons, closest.what)
    named = [f"{name} {reason}" for name, reason in list(reasons.items())[:_MACHINES_NAMED]]
    sentence = f"No one machine has all that was asked for: {'; '.join(named)}."
    return Refusal(True, f"{sentence} An environment lives on one machine.", reasons)


def _beyond_all(request: Request, shortfall: Shortfall) -> str:
    if shortfall.what == "kind":
        return f'kind cannot be "{request.spec.kind}": no machine in this lab runs that kind.'
    who = "the machine with its disk" if request.disk_on else "any one machine"
    if shortfall.what == "gpus":
        fit = " of that memory" if request.spec.gpu_memory_bytes else ""
        return (
            f"gpus is more than {who} offers: {_gpus(shortfall.needed)}{fit} asked, "
            f"{shortfall.free or 'none'} at most. An environment lives on one machine."
        )
    if shortfall.what == "gpu_memory":
        return (
            f"gpu_memory is more than any one card has: {show_size(shortfall.needed)} asked, "
            f"{show_size(shortfall.free)} at most. The memory of several cards does not add up."
        )
    show = show_cpus if shortfall.what == "cpus" else show_size
    return (
        f"{shortfall.what} is more than {who} offers: {show(shortfall.needed)} asked, "
        f"{show(shortfall.free)} at most. An environment lives on one machine."
    )


def _reasons(misfits: Sequence[Misfit], state: str) -> dict[str, str]:
    return {
        misfit.machine.name: " and ".join(
            _reason(misfit.machine, shortfall, state) for shortfall in misfit.shortfalls
        )
        for misfit in misfits
    }


def _reason(machine: Machine, shortfall: Shortfall, state: str) -> str:
    match shortfall.what:
        case "machine":
            return str(machine.unavailable)
        case "kind":
            return "does not run that kind"
        case "gpus":
            return f"has {_gpus(shortfall.free)} {state}" if machine.offered.cards else "has no GPU"
        case "gpu_memory":
            return f"has no card of more than {show_size(shortfall.free)} {state}"
        case "datasets":
            return f"cannot reach the dataset {shortfall.name}"
        case "home":
            return "cannot reach your home"
        case "cpus":
            return f"has {show_cpus(shortfall.free)} {state}"
        case "memory" | "disk":
            return f"has {show_size(shortfall.free)} of {shortfall.what} {state}"


def _share_that_fits(misfit: Misfit) -> float:
    return min(s.free / s.needed if s.needed else -1 for s in misfit.shortfalls)


def _size(cpu_millis: int, memory_bytes: int) -> str:
    return f"{show_cpus(cpu_millis)} and {show_size(memory_bytes)} of memory"


def _gpus(count: int) -> str:
    return f"{count or 'no'} GPU{'' if count in (0, 1) else 's'}"
