"""Explains placements and refusals to the person who asked."""

import functools
import heapq
from collections.abc import Sequence

import numpy as np

from backend.allocator import filters
from backend.allocator.fleet import Fleet
from backend.allocator.holds import Preemption
from backend.allocator.model import Machine, Misfit, Refusal, Request, Resources, Shortfall
from backend.protocol.quantities import MIB, quoted, show_cpus, show_gpus, show_resources, show_size

_MACHINES_NAMED = 4
_OF_GPUS = ("gpus", "gpu_memory", "gpu_models", "gpu_capability", "gpu_share", "vm_cards")
_ONE_MACHINE = "An environment runs on one machine."
IN_THE_WAY = {
    "start": "another environment",
    "reservation": "a reservation",
    "maintenance": "maintenance",
    "plan": "a request in the queue",
}


def why_here(request: Request, machine: Machine, resources: Resources, fitting: int) -> str:
    if request.disk_on == machine.id:
        return f'Its disk is on "{machine.name}".'
    if request.spec.hardware.machine:
        return f'The request asked for machine "{machine.name}".'
    if fitting == 1:
        return f'Machine "{machine.name}" was the only machine where it fit.'
    spec = request.spec
    left = show_resources(
        resources.cpu_millis - spec.cpu_millis, resources.memory_bytes - spec.leased_memory_bytes
    )
    return (
        f'Machine "{machine.name}" was the best fit of {fitting} suitable machines, leaving {left}.'
    )


def never_fits(fleet: Fleet, request: Request) -> bool:
    """Whether it would not fit even with every machine up and empty. An empty lab may yet grow."""
    examples, reachable = fleet.classes(request, fleet.offered)[0], fleet.reachable(request)
    machines = [fleet.machines[row] for row in examples if reachable[row]]
    return bool(machines) and all(_lacks(request, machine, machine.offered) for machine in machines)


def why_not(fleet: Fleet, request: Request) -> Refusal:
    """Explain why a request does not fit at its time. Like machines are judged only once."""
    if not (rows := np.flatnonzero(fleet.reachable(request)).tolist()):
        return Refusal(False, "The lab has no machines yet. Ask an admin to add one.", {})
    free = fleet.free(request.starts_at, request.ends_at, Preemption.BORROWERS)
    (examples, example_of), machines = fleet.classes(request, free), fleet.machines
    when_empty = {row: _lacks(request, machines[row], machines[row].offered) for row in examples}
    if all(when_empty[example_of[row]] for row in rows):
        return _why_never(request, [Misfit(machines[n], when_empty[example_of[n]]) for n in rows])
    lacks, words, distance = {}, {}, {}
    for row in examples:
        machine = machines[row]
        found = _lacks(request, machine, fleet.free_on(row, free, request.spec.card_millis))
        found = (*filters.of_health(request, machine), *(() if machine.unavailable else found))
        if found:
            lacks[row], words[row] = found, _reasons(Misfit(machine, found), "free")
            distance[row] = bool(when_empty[row]), -_share_that_fits(found)
    rows, reasons = [row for row in rows if example_of[row] in lacks], {}
    for row in rows:
        machine, example = machines[row], example_of[row]
        has_a_cause = machine.bookings and not (when_empty[example] or machine.unavailable)
        reasons[machine.name] = words[example] + (_cause(request, machine) if has_a_cause else "")
    if name := request.spec.hardware.machine:
        rows = [row for row in rows if machines[row].name == name]
    nearest = [
        Misfit(machines[row], lacks[example_of[row]])
        for row in heapq.nsmallest(_MACHINES_NAMED, rows, lambda row: distance[example_of[row]])
    ]
    named = "; ".join(
        f'machine "{misfit.machine.name}" {reasons[misfit.machine.name]}' for misfit in nearest
    )
    who = "The machine that was asked for has no" if name else "No machine has"
    who = "The machine with its disk has no" if _is_tied(request) else who
    when = "now" if request.starts_at <= fleet.now else "then"
    spec = request.spec
    size = show_resources(spec.cpu_millis, spec.memory_bytes, spec.gpu_millis)
    if any(short.what == "disk" for misfit in nearest for short in misfit.shortfalls):
        needed = request.least_space_bytes if request.disk_on else request.least_disk_bytes
        space = f"{show_size(-(-needed // MIB) * MIB)} of disk space"
        suitable = {example_of[row] for row in rows if not when_empty[example_of[row]]}
        causes = {short.what for row in suitable for short in lacks[row]} - {"state"}
        size = space if causes == {"disk"} else f"{size}, with {space},"
    elif overhead := spec.leased_memory_bytes - spec.memory_bytes:
        size += f", with the VM's overhead of {show_size(overhead)},"
    return Refusal(False, f"{who} capacity for {size} {when}{named and ': '}{named}.", reasons)


def _is_tied(request: Request) -> bool:
    return bool(request.disk_on) and not request.may_move


def _lacks(request: Request, machine: Machine, resources: Resources) -> tuple[Shortfall, ...]:
    if hardware := filters.of_hardware(request.spec, machine):
        return tuple(hardware)
    found = tuple(filters.of_resources(request, machine, resources))
    return found[:1] if request.spec.gpus and not machine.offered.cards else found


def _why_never(request: Request, misfits: Sequence[Misfit]) -> Refusal:
    """`misfits` are the machines as they would be with nothing on them."""
    reasons = {misfit.machine.name: _reasons(misfit, "in all") for misfit in misfits}
    if name := request.spec.hardware.machine:
        misfits = [misfit for misfit in misfits if misfit.machine.name == name]
        if not misfits:
            there = "its disk is on" if _is_tied(request) else "this lab has"
            names = ", ".join(map(quoted, list(reasons)[:20]))
            sentence = f"machine cannot be {quoted(name)}: {there} {names}."
            return Refusal(True, sentence, reasons, "machine")
    with_vms = [misfit for misfit in misfits if all(s.what != "kind" for s in misfit.shortfalls)]
    if not with_vms:
        return Refusal(True, f'kind cannot be "vm": {_list(misfits)}.', reasons, "kind")
    misfits = with_vms
    for shortfall in misfits[0].shortfalls:
        # A machine without GPUs has no GPU memory either.
        alike = {shortfall.what, *(_OF_GPUS if shortfall.what in _OF_GPUS else ())}
        same = [s for misfit in misfits for s in misfit.shortfalls if s.what in alike]
        if len(same) == len(misfits):
            closest = max(
                same, key=lambda s: (s.what != "gpus" or s.free > 0, s.what == "gpus", s.free)
            )
            sentence = _beyond_all(request, closest) or (
                f"{closest.what} cannot be provided by any machine: {_list(misfits)}."
            )
            field = "gpus" if closest.what == "vm_cards" else closest.what
            return Refusal(True, sentence, reasons, field)
    sentence = f"No one machine has all that was asked for: {_list(misfits)}."
    return Refusal(True, f"{sentence} {_ONE_MACHINE}", reasons)


def _list(misfits: Sequence[Misfit]) -> str:
    with_gpus_first = sorted(misfits, key=lambda misfit: not misfit.machine.offered.cards)
    named = with_gpus_first[:_MACHINES_NAMED]
    return "; ".join(
        f'machine "{misfit.machine.name}" {_reasons(misfit, "in all")}' for misfit in named
    )


def _beyond_all(request: Request, shortfall: Shortfall) -> str | None:
    spec = request.spec
    asked_for = spec.hardware.machine and f'machine "{spec.hardware.machine}"'
    who = "the machine with its disk" if _is_tied(request) else asked_for
    anyone = "any one machine with VMs" if spec.kind == "vm" else "any one machine"
    more = f"{shortfall.what} is more than {who or anyone} offers"
    match shortfall.what:
        case "vm_cards":
            return (
                f"gpus cannot be given to a VM: {who or 'every machine'} keeps its GPUs for "
                "containers. Use a container, or ask an admin to make a GPU available to VMs."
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
                f"gpu_memory is more than any one GPU has: {show_size(shortfall.needed)} asked, "
                f"{show_size(shortfall.free)} at most. The memory of several GPUs does not add up."
            )
        case "cpus" | "memory" | "disk":
            show = show_cpus if shortfall.what == "cpus" else show_size
            is_more = shortfall.what == "memory" and shortfall.needed > spec.memory_bytes
            asked = "needed with the VM's overhead" if is_more else "asked"
            amounts = f"{show(shortfall.needed)} {asked}, {show(shortfall.free)} at most"
            return f"{more}: {amounts}. {_ONE_MACHINE}"
    return None


def _reasons(misfit: Misfit, state: str) -> str:
    return _in_words(misfit.shortfalls, bool(misfit.machine.offered.cards), state)


@functools.lru_cache
def _in_words(shortfalls: tuple[Shortfall, ...], has_cards: bool, state: str) -> str:
    first, *rest = (_reason(short, has_cards, state) for short in shortfalls)
    if all(part.startswith("has ") and part.endswith(state) for part in (first, *rest)) and rest:
        *listed, last = (
            part.removeprefix("has ").removesuffix(f" {state}") for part in (first, *rest)
        )
        return f"has {', '.join(listed)} and {last} {state}"
    return " and ".join([first, *rest])


def _reason(short: Shortfall, has_gpus: bool, state: str) -> str:
    gpus = f"has {show_gpus(short.free * 1000)} {state}" if has_gpus else "has no GPU"
    return {
        "state": short.name,
        "machine": "is not the machine that was asked for",
        "kind": f"runs no VMs, since {short.name}",
        "vm_cards": "gives none of its GPUs to VMs",
        "architecture": f"is {short.name}",
        "cpu_vendor": f"has a CPU by {short.name}",
        "cpu_level": f"is x86-64-v{short.free}" if short.free else "is not x86-64",
        "cpu_flags": f"lacks the CPU flag {short.name}",
        "labels": f'lacks the label "{short.name}"',
        "gpus": gpus,
        "gpu_models": f"has only {short.name}",
        "gpu_capability": f"has compute capability {short.name}",
        "gpu_memory": f"has no GPU of more than {show_size(short.free)}",
        "gpu_share": "gives out whole GPUs only",
        "datasets": f'cannot reach the dataset "{short.name}"',
        "home": "cannot reach your home",
        "cpus": f"has {show_cpus(short.free)} {state}",
        "memory": f"has {show_size(short.free)} of memory {state}",
        "disk": f"has {show_size(short.free // MIB * MIB)} of disk {state}",
    }[short.what]


def _cause(request: Request, machine: Machine) -> str:
    """Name what holds resources that look free now, but are not free for the whole time."""
    end = max(request.ends_at, request.starts_at + request.ends_at.resolution)
    purposes = {
        lease.purpose
        for lease in machine.bookings
        if lease.starts_at < end and request.starts_at < lease.guaranteed_until
    }
    causes = [words for purpose, words in IN_THE_WAY.items() if purpose in purposes]
    return f", beside {' and '.join(causes)}" if causes else ""


def _share_that_fits(shortfalls: Sequence[Shortfall]) -> float:
    return min(s.free / s.needed if s.needed else -1 for s in shortfalls)
