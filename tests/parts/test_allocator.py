from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from backend.allocator.model import Lease, Machine, Placement, Request, Room
from backend.allocator.place import place
from backend.protocol.quantities import GIB
from backend.protocol.spec import Spec

NOW = datetime(2030, 1, 1, tzinfo=UTC)


def at(hour):
    return NOW + timedelta(hours=hour)


def machine(name, cpus, memory, *leases, **more):
    offered = Room(cpus * 1000, memory * GIB, 100 * GIB)
    return Machine(name, name, offered, ("container",), 100 * GIB, leases, **more)


def lease(cpus, memory, start=0, end=24, in_use=False):
    return Lease(cpus * 1000, memory * GIB, at(start), at(end), in_use)


def request(cpus, memory, start=0, end=8):
    spec = Spec(cpu_millis=cpus * 1000, memory_bytes=memory * GIB, disk_bytes=GIB)
    return Request(spec, at(start), at(end))


def test_a_small_request_leaves_the_large_machine_whole():
    machines = [machine("a-large", 64, 512), machine("z-small", 4, 16)]
    assert place(machines, request(1, 2), NOW).machine.name == "z-small"


def test_a_little_used_large_machine_is_not_tighter_than_an_empty_small_one():
    machines = [machine("large", 64, 512, lease(32, 256)), machine("small", 4, 16)]
    assert place(machines, request(1, 2), NOW).machine.name == "small"


def test_a_later_lease_counts_only_if_the_request_reaches_it():
    machines = [machine("m", 4, 8, lease(4, 1, start=8))]
    assert isinstance(place(machines, request(1, 1, end=8), NOW), Placement)
    assert place(machines, request(1, 1, end=9), NOW).reasons == {"m": "has 0 CPUs free"}


def test_a_lease_past_its_guarantee_holds_its_room_while_it_is_in_use():
    machines = [machine("m", 4, 8, lease(4, 1, start=-9, end=-1, in_use=True))]
    assert not place(machines, request(1, 1), NOW).never


def test_never_is_told_apart_from_not_now():
    machines = [machine("cpus", 64, 8), machine("memory", 4, 512, unavailable="is offline")]
    assert not place(machines, request(1, 100), NOW).never
    too_large = place(machines, request(65, 1), NOW)
    assert (too_large.never, too_large.field) == (True, "cpus")
    assert "65 CPUs asked, 64 CPUs at most" in too_large.sentence
    assert "No one machine has all" in place(machines, request(64, 512), NOW).sentence


def test_an_environment_goes_back_to_its_disk():
    machines = [machine("large", 64, 512), machine("small", 4, 16)]
    assert place(machines, replace(request(1, 1), disk_on="large"), NOW).machine.name == "large"


def fits(one, asked):
    """The slow and obvious way: hour by hour."""
    for hour in (at(n) for n in range(24) if asked.starts_at <= at(n) < asked.ends_at):
        holding = [held for held in one.leases if held.starts_at <= hour < held.guaranteed_until]
        for amount in ("cpu_millis", "memory_bytes"):
            used = sum(getattr(held, amount) for held in (*holding, asked.spec))
            if used > getattr(one.offered, amount):
                return False
    return True


sizes = st.tuples(st.integers(1, 8), st.integers(1, 8))


@given(
    st.lists(sizes, min_size=1, max_size=4),
    st.lists(st.tuples(sizes, st.integers(0, 11), st.integers(1, 12)), max_size=30),
)
def test_nothing_is_promised_twice_and_nothing_that_fits_is_refused(offers, wishes):
    machines = {f"m{n}": machine(f"m{n}", *offer) for n, offer in enumerate(offers)}
    for size, start, hours in wishes:
        asked = request(*size, start, start + hours)
        answer = place(list(machines.values()), asked, NOW)
        if isinstance(answer, Placement):
            chosen = answer.machine
            assert fits(chosen, asked)
            leases = (*chosen.leases, lease(*size, start, start + hours))
            machines[chosen.name] = replace(chosen, leases=leases)
        else:
            assert not any(fits(one, asked) for one in machines.values())
            assert answer.reasons.keys() == machines.keys()
            empty = [replace(one, leases=()) for one in machines.values()]
            assert answer.never == (not any(fits(one, asked) for one in empty))
