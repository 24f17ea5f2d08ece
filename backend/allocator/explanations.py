"""Placements and refusals in the asker's words."""

import functools
from collections.abc import Hashable, Sequence

from backend.allocator import filters
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Leaving
from backend.allocator.model import Machine, Misfit, Refusal, Request, Room, Shortfall
from backend.protocol.quantities import MIB, quoted, show_cpus, show_gpus, show_room, show_size

_MACHINES_NAMED = 4
_OF_CARDS = ("gpus", "gpu_memory", "gpu_models", "gpu_capability", "gpu_share", "vm_cards")
_ONE_MACHINE = "An environment lives on one machine."
IN_THE_WAY = {
    "start": "another environment",
    "reservation": "a reservation",
    "maintenance": "maintenance",
    "plan": "a request in the queue",
}


def why_here(request: Request, machine: Machine, room: Room, fitting: int) -> str:
    if request.disk_on == machine.id:
        return f"Its disk is on {machine.name}."
    if request.spec.hardware.machine:
        return f"{machine.name} was asked for by name."
    if fitting == 1:
        return f"{machine.name} was the only machine with room."
    spec = request.spec
    left = show_room(
        room.cpu_millis - spec.cpu_millis, room.memory_bytes - spec.leased_memory_bytes
    )
    return f"{machine.name} was the best fit of {fitting} machines with room, leaving {left}."


def never_fits(fleet: Fleet, request: Request) -> bool:
    """Not even if every machine were up and empty. A lab without machines may yet get one."""
    machines, misfit = [one for one in fleet.machines if request.can_be_on(one)], _Judge(request)
    return bool(machines) and all(misfit(one, one.offered).shortfalls for one in machines)


def why_not(fleet: Fleet, request: Request) -> Refusal:
    """Of a request that has been refused for this time."""
    rows = [n for n, machine in enumerate(fleet.machines) if request.can_be_on(machine)]
    if not rows:
        return Refusal(False, "The lab has no machines yet. Ask an admin to add one.", {})
    judge = _Judge(request)
    when_empty = [judge(one, one.offered) for one in (fleet.machines[n] for n in rows)]
    unfit = {one.machine.id for one in when_empty if one.shortfalls}
    if len(unfit) == len(rows):
        return _why_never(request, when_empty)
    free = fleet.calendar(Leaving.BORROWERS).room(request.starts_at, request.ends_at)
    misfits, reasons = [], {}
    for row in rows:
        machine = fleet.machines[row]
        misfit = judge(machine, fleet.room_on(row, free, request.spec.card_millis))
        if unwell := filters.of_health(request, machine):
            misfit = Misfit(machine, (*unwell, *(() if machine.unavailable else misfit.shortfalls)))
        if misfit.shortfalls:
            misfits.append(misfit)
            cause = "" if machine.id in unfit or machine.unavailable else _cause(request, machine)
            reasons[machine.name] = _reasons(misfit, "free") + cause
    misfits.sort(key=lambda one: (one.machine.id in unfit, -_share_that_fits(one)))
    nearest = misfits[:_MACHINES_NAMED]
    named = "; ".join(f"{one.machine.name} {reasons[one.machine.name]}" for one in nearest)
    who = "The machine with its disk has no" if _is_tied(request) else "No machine has"
    when = "now" if request.starts_at <= fleet.now else "then"
    spec = request.spec
    size = show_room(spec.cpu_millis, spec.memory_bytes, spec.gpu_millis)
    if any(short.what == "disk" for misfit in nearest for short in misfit.shortfalls):
        needed = request.least_space_bytes if request.disk_on else request.least_disk_bytes
        size += f", with {show_size(-(-needed // MIB) * MIB)} of disk space,"
    elif overhead := spec.leased_memory_bytes - spec.memory_bytes:
        size += f", with the VM's overhead of {show_size(overhead)},"
    return Refusal(False, f"{who} room for {size} {when}{named and ': '}{named}.", reasons)


def _is_tied(request: Request) -> bool:
    return bool(request.disk_on) and not request.may_move


class _Judge:
    """Looks at the hardware of like machines only once."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._hardware: dict[Hashable, list[Shortfall]] = {}

    def __call__(self, machine: Machine, room: Room) -> Misfit:
        spec = self._request.spec
        key = machine.likeness, machine.name == spec.hardware.machine
        if (hardware := self._hardware.get(key)) is None:
            hardware = self._hardware[key] = filters.of_hardware(spec, machine)
        found = hardware or filters.of_room(self._request, machine, room)
        has_no_gpu = not hardware and spec.gpus and not machine.offered.cards
        return Misfit(machine, tuple(found[:1] if has_no_gpu else found))


def _why_never(request: Request, misfits: Sequence[Misfit]) -> Refusal:
    """`misfits` are the machines as they would be with nothing on them."""
    reasons = {misfit.machine.name: _reasons(misfit, "in all") for misfit in misfits}
    if name := request.spec.hardware.machine:
        misfits = [misfit for misfit in misfits if misfit.machine.name == name]
        if not misfits:
            there = "its disk is on" if _is_tied(request) else "this lab has"
            sentence = f"machine cannot be {quoted(name)}: {there} {', '.join(list(reasons)[:20])}."
            return Refusal(True, sentence, reasons, "machine")
    with_vms = [one for one in misfits if all(s.what != "kind" for s in one.shortfalls)]
    if not with_vms:
        return Refusal(True, f'kind cannot be "vm": {_list(misfits)}.', reasons, "kind")
    misfits = with_vms
    for shortfall in misfits[0].shortfalls:
        # A machine without cards has none of that memory either.
        alike = {shortfall.what, *(_OF_CARDS if shortfall.what in _OF_CARDS else ())}
        same = [s for misfit in misfits for s in misfit.shortfalls if s.what in alike]
        if len(same) == len(misfits):
            closest = max(
                same, key=lambda s: (s.what != "gpus" or s.free > 0, s.what == "gpus", s.free)
            )
            sentence = _beyond_all(request, closest) or (
                f"{closest.what} is met by no machine: {_list(misfits)}."
            )
            field = "gpus" if closest.what == "vm_cards" else closest.what
            return Refusal(True, sentence, reasons, field)
    sentence = f"No one machine has all that was asked for: {_list(misfits)}."
    return Refusal(True, f"{sentence} {_ONE_MACHINE}", reasons)


def _list(misfits: Sequence[Misfit]) -> str:
    with_cards_first = sorted(misfits, key=lambda one: not one.machine.offered.cards)
    named = with_cards_first[:_MACHINES_NAMED]
    return "; ".join(f"{one.machine.name} {_reasons(one, 'in all')}" for one in named)


def _beyond_all(request: Request, shortfall: Shortfall) -> str | None:
    spec = request.spec
    who = "the machine with its disk" if _is_tied(request) else spec.hardware.machine
    anyone = "any one machine with VMs" if spec.kind == "vm" else "any one machine"
    more = f"{shortfall.what} is more than {who or anyone} offers"
    match shortfall.what:
        case "vm_cards":
            return (
                f"gpus cannot be had with a VM: {who or 'every machine'} keeps its cards for "
                "containers. Ask for a container, or an admin for a card that may go to VMs."
            )
        case "gpus":
            fit = (
                " of that kind" if spec.hardware.gpu_models or spec.hardware.gpu_capability else ""
            )
            fit = " of that memory" if spec.gpu_memory_bytes else fit
            asked = f"{show_gpus(shortfall.needed * 1000)}{fit} asked"
            return f"{more}: {asked}, {shortfall.free or 'none'} at most. {_ONE_MACHINE}"
        case "gpu_memory":
            return (
                f"gpu_memory is more than any one card has: {show_size(shortfall.needed)} asked, "
                f"{show_size(shortfall.free)} at most. The memory of several cards does not add up."
            )
        case "cpus" | "memory" | "disk":
            show = show_cpus if shortfall.what == "cpus" else show_size
            is_more = shortfall.what == "memory" and shortfall.needed > spec.memory_bytes
            asked = "needed with the VM's overhead" if is_more else "asked"
            amounts = f"{show(shortfall.needed)} {asked}, {show(shortfall.free)} at most"
            return f"{more}: {amounts}. {_ONE_MACHINE}"
    return None


def _reasons(misfit: Misfit, state: str) -> str:
    has_cards = bool(misfit.machine.offered.cards)
    first, *rest = (_reason(short, has_cards, state) for short in misfit.shortfalls)
    if all(one.startswith("has ") and one.endswith(state) for one in (first, *rest)) and rest:
        *listed, last = (
            one.removeprefix("has ").removesuffix(f" {state}") for one in (first, *rest)
        )
        return f"has {', '.join(listed)} and {last} {state}"
    return " and ".join([first, *rest])


@functools.lru_cache
def _reason(short: Shortfall, has_cards: bool, state: str) -> str:
    gpus = f"has {show_gpus(short.free * 1000)} {state}" if has_cards else "has no GPU"
    return {
        "state": short.name,
        "machine": "is not the one named",
        "kind": f"runs no VMs, since {short.name}",
        "vm_cards": "gives none of its cards to VMs",
        "architecture": f"is {short.name}",
        "cpu_vendor": f"has a CPU by {short.name}",
        "cpu_level": f"is x86-64-v{short.free}" if short.free else "is not x86-64",
        "cpu_flags": f"lacks the CPU flag {short.name}",
        "labels": f"lacks the label {short.name}",
        "gpus": gpus,
        "gpu_models": f"has only {short.name}",
        "gpu_capability": f"has compute capability {short.name}",
        "gpu_memory": f"has no card of more than {show_size(short.free)}",
        "gpu_share": "gives out whole cards only",
        "datasets": f"cannot reach the dataset {short.name}",
        "home": "cannot reach your home",
        "cpus": f"has {show_cpus(short.free)} {state}",
        "memory": f"has {show_size(short.free)} of memory {state}",
        "disk": f"has {show_size(short.free // MIB * MIB)} of disk {state}",
    }[short.what]


def _cause(request: Request, machine: Machine) -> str:
    """Room that looks free, and is not for all of the time asked."""
    end = max(request.ends_at, request.starts_at + request.ends_at.resolution)
    purposes = {
        lease.purpose
        for lease in machine.leases
        if lease.starts_at < end and request.starts_at < lease.guaranteed_until
    }
    causes = [words for purpose, words in IN_THE_WAY.items() if purpose in purposes - {"start"}]
    return f", beside {' and '.join(causes)}" if causes else ""


def _share_that_fits(misfit: Misfit) -> float:
    return min(s.free / s.needed if s.needed else -1 for s in misfit.shortfalls)
