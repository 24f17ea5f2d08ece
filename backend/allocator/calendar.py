"""Free room over a span of time, derived from leases."""

from datetime import datetime

from backend.allocator.model import Lease, Machine, Room


def free_room(machine: Machine, start: datetime, end: datetime, now: datetime) -> Room:
    """The room that is free at every instant from `start` up to `end`."""
    # Use only rises when a lease begins, so its peak is at one of these instants.
    instants = {start} | {
        lease.starts_at for lease in machine.leases if start < lease.starts_at < end
    }
    cpu_millis = memory_bytes = 0
    held: set[str] = set()
    for instant in instants:
        holding = [lease for lease in machine.leases if _holds(lease, instant, now)]
        cpu_millis = max(cpu_millis, sum(lease.cpu_millis for lease in holding))
        memory_bytes = max(memory_bytes, sum(lease.memory_bytes for lease in holding))
        held.update(card for lease in holding for card in lease.cards)
    offered, outside = machine.offered, machine.taken_from_outside
    return Room(
        cpu_millis=max(0, offered.cpu_millis - outside.cpu_millis - cpu_millis),
        memory_bytes=max(0, offered.memory_bytes - outside.memory_bytes - memory_bytes),
        disk_bytes=machine.free_disk_bytes,
        cards=tuple(card for card in offered.cards if card.is_usable and card.uuid not in held),
    )


def _holds(lease: Lease, instant: datetime, now: datetime) -> bool:
    # Whatever the clock says of a lease in use, its room is taken until its start is seen to end.
    if lease.in_use and instant <= now:
        return True
    return lease.starts_at <= instant < lease.guaranteed_until
