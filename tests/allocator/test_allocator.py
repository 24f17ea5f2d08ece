"""The calendar and the filters, compared with a brute-force check of every hour."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from backend.allocator import alternatives, offer, queue
from backend.allocator.explanations import why_not
from backend.allocator.fleet import Fleet
from backend.allocator.gangs import Gang
from backend.allocator.holds import Preemption
from backend.allocator.model import Gpu, Lease, Machine, Request, Resources
from backend.allocator.place import place
from backend.allocator.quota import Allowance, Quota
from backend.protocol.quantities import GIB
from backend.protocol.spec import Spec

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


def at(hour):
    return NOW + hour * HOUR


def machine(name, cpus, memory, *leases, cards=0, **more):
    found = tuple(Gpu(f"{name}-{n}", "A", GIB) for n in range(cards))
    offered = Resources(cpus * 1000, memory * GIB, 100 * GIB, found)
    return Machine(name, name, offered, 100 * GIB, leases, shares_cards=True, **more)


def lease(cpus, memory, start=0, end=24, in_use=False):
    return Lease(cpus * 1000, memory * GIB, at(start), at(end), in_use)


def earliest(fleet, asked):
    return offer.earliest(fleet, Gang((asked,)), Quota())


def lease_of(turn):
    return turn.placements[0].lease if turn.placements else None


def request(cpus, memory, start=0, end=8, cards=(0, 1000)):
    sizes = {"cpu_millis": cpus * 1000, "memory_bytes": memory * GIB, "disk_bytes": GIB}
    return Request(Spec(**sizes, gpus=cards[0], card_millis=cards[1]), at(start), at(end))


def test_a_later_lease_counts_only_if_the_request_overlaps_it():
    fleet = Fleet([machine("m", 4, 8, lease(4, 1, start=8))], NOW)
    assert place(fleet, request(1, 1, end=8))
    assert not place(fleet, request(1, 1, end=9))
    assert why_not(fleet, request(1, 1, end=9)).reasons == {"m": "has 0 CPUs free"}


def test_a_lease_past_its_guarantee_holds_its_resources_while_it_is_in_use():
    fleet = Fleet([machine("m", 4, 8, lease(4, 1, start=-9, end=-1, in_use=True))], NOW, HOUR)
    assert not place(fleet, request(1, 1))
    assert earliest(fleet, request(1, 1)) == at(1)


def test_never_fits_is_distinguished_from_does_not_fit_now():
    fleet = Fleet(
        [machine("cpus", 64, 8), machine("memory", 4, 512, unavailable="is offline")], NOW
    )
    assert not why_not(fleet, request(1, 100)).never
    too_large = why_not(fleet, request(65, 1))
    assert (too_large.never, too_large.field) == (True, "cpus")
    assert "65 CPUs asked, 64 CPUs at most" in too_large.sentence
    assert "No one machine has all" in why_not(fleet, request(64, 512)).sentence


def test_a_refusal_names_first_the_machines_that_could_hold_it():
    too_small = [machine(f"desk{n}", 7, 8) for n in range(5)]
    fleet = Fleet([*too_small, machine("large", 8, 8, lease(8, 1))], NOW)
    assert (
        'now: machine "large" has 0 CPUs free; machine "desk0"'
        in why_not(fleet, request(8, 1)).sentence
    )


def test_a_lab_with_no_machines_says_so():
    fleet = Fleet([], NOW)
    assert not place(fleet, request(1, 1, cards=(1, 1000)))
    assert not earliest(fleet, request(1, 1, cards=(1, 1000)))
    assert "no machines yet" in why_not(fleet, request(1, 1)).sentence


def test_an_environment_goes_back_to_its_disk():
    fleet = Fleet([machine("large", 64, 512), machine("small", 4, 16)], NOW)
    assert place(fleet, replace(request(1, 1), disk_on="large")).machine.name == "large"


def open_gpus(one, asked):
    """Return the free GPUs, or None if CPUs or memory are short in any hour."""
    found = {card.uuid for card in one.offered.cards}
    for hour in (asked.starts_at + n * HOUR for n in range(asked.length // HOUR)):
        holding = [held for held in one.leases if held.starts_at <= hour < held.guaranteed_until]
        for amount in ("cpu_millis", "memory_bytes"):
            if sum(getattr(x, amount) for x in (*holding, asked.spec)) > getattr(
                one.offered, amount
            ):
                return None
        for card in list(found):
            if (
                sum(x.card_millis for x in holding if card in x.cards) + asked.spec.card_millis
                > 1000
            ):
                found.remove(card)
    return found


def fits(machines, asked):
    found = (open_gpus(machine, asked) for machine in machines)
    return any(cards is not None and len(cards) >= asked.spec.gpus for cards in found)


sizes = st.tuples(st.integers(1, 6), st.integers(1, 6))
offers = st.lists(st.tuples(sizes, st.integers(0, 3)), min_size=1, max_size=3)
cards = st.sampled_from([(0, 1000), (1, 1000), (2, 1000), (1, 400), (1, 600)])


def machines_of(offered):
    return [
        machine(f"m{n}", c + 2, m + 2, cards=count) for n, ((c, m), count) in enumerate(offered)
    ]


class Bookings(RuleBasedStateMachine):
    @initialize(offered=offers)
    def begin(self, offered):
        self.fleet = Fleet(machines_of(offered), NOW)

    @rule(size=sizes, cards=cards, start=st.integers(0, 11), hours=st.integers(1, 8))
    def ask(self, size, cards, start, hours):
        fleet, asked = self.fleet, request(*size, start, start + hours, cards)
        if found := place(fleet, asked):
            assert len(set(found.lease.cards)) == asked.spec.gpus
            assert set(found.lease.cards) <= open_gpus(found.machine, asked)
            fleet.hold(found.machine.id, found.lease)
            fleet.demand.learn(asked.spec)
            return
        assert not fits(fleet.machines, asked)
        refusal = why_not(fleet, asked)
        assert refusal.reasons.keys() == fleet.rows.keys()
        assert refusal.never != fits(
            [replace(machine, leases=()) for machine in fleet.machines], asked
        )
        later = (at(n) for n in range(start, 21) if fits(fleet.machines, asked.at(at(n))))
        assert earliest(fleet, asked) == next(later, None)
        if smaller := alternatives.smaller(fleet, asked):
            assert fits(fleet.machines, replace(asked, spec=smaller))
        else:
            assert not fits(fleet.machines, request(1, 1, start, start + hours))

    @rule(number=st.integers(0, 9))
    def cancel(self, number):
        rest = [
            replace(m, leases=m.leases[:number] + m.leases[number + 1 :])
            for m in self.fleet.machines
        ]
        self.fleet = Fleet(rest, NOW)

    @invariant()
    def a_calendar_that_was_added_to_is_the_one_built_anew(self):
        kept, anew = (
            fleet.calendar(Preemption.BORROWERS)
            for fleet in (self.fleet, Fleet(self.fleet.machines, NOW))
        )
        assert (kept.since.tolist(), kept.free.tolist()) == (
            anew.since.tolist(),
            anew.free.tolist(),
        )
        assert (kept.free >= 0).all()


TestNothingIsPromisedTwiceAndNothingThatFitsIsRefused = Bookings.TestCase
Bookings.TestCase.settings = settings(max_examples=40, stateful_step_count=30)

wishes = st.lists(st.tuples(sizes, cards, st.integers(1, 6)), min_size=2, max_size=12)


def planned(offered, wishes, quota=Quota):
    allowed = quota()
    waiting = [
        queue.Waiting(str(n), "ada", 0, Gang((request(*size, 0, hours, cards),)), allowed)
        for n, (size, cards, hours) in enumerate(wishes)
    ]
    fleet = Fleet(machines_of(offered), NOW)
    return [lease_of(turn) for turn in queue.turns(fleet, waiting, 0 * HOUR)]


@settings(max_examples=40)
@given(offers, wishes)
def test_nobody_in_the_queue_is_delayed_by_those_behind_and_each_starts_at_the_earliest(
    offered, wishes
):
    leases = planned(offered, wishes)
    assert planned(offered, wishes[:-1]) == leases[:-1]
    fleet = Fleet(machines_of(offered), NOW)
    waiting = [
        queue.Waiting(str(n), "a", 0, Gang((request(*s, 0, h, c),)), Quota())
        for n, (s, c, h) in enumerate(wishes)
    ]
    before = list(fleet.machines)
    for turn in queue.turns(fleet, waiting, 0 * HOUR):
        starts = (at(n) for n in range(80) if fits(before, turn.waiting.gang.first.at(at(n))))
        assert ((lease := lease_of(turn)) and lease.starts_at) == next(starts, None)
        before = list(fleet.machines)


@settings(max_examples=40)
@given(offers, wishes)
def test_the_queues_plans_keep_within_a_quota_that_shrinks(offered, wishes):
    limits = [(at(4), 7000), (None, 4000)]
    leases = planned(offered, wishes, lambda: Quota([Allowance("yours", "cpu_millis", limits)]))
    for hour in range(80):
        held = [x for x in leases if x and x.starts_at <= at(hour) < x.guaranteed_until]
        assert sum(x.cpu_millis for x in held) <= (7000 if hour < 4 else 4000)
