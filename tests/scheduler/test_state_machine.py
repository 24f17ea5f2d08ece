"""A state machine over the use cases. Its checks read the tables, and share no code with them."""

import itertools
import tempfile
from collections import Counter
from contextlib import closing, suppress
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    rule,
    run_state_machine_as_test,
)
from sqlmodel import select

from backend.protocol.messages import Inventory, Report, Wanted
from backend.services.accounts import account_status
from backend.services.admin.machines import maintenance
from backend.services.catalog import quotas
from backend.services.control import control_loop, desired_state, reports
from backend.services.core.actors import OPERATOR, Agent, Origin
from backend.services.core.errors import Problem
from backend.services.scheduler.admission import NewEnvironment, NewStart
from backend.services.workloads.environments.guarantees import Extension, extend
from backend.services.workloads.environments.lifecycle import NewSize, create, resize, start, stop
from backend.services.workloads.reservations import manage, seat_taking
from backend.services.workloads.reservations.manage import NewReservation, ReservationChange
from backend.services.workloads.trash.delete import delete
from backend.settings import Settings
from backend.store import tables
from backend.store.tables import (
    Lease,
    Machine,
    Maintenance,
    Notification,
    Person,
    Reservation,
    Start,
)
from tests.support.portal import databases, startup_cache
from tests.support.portal.api import gpu
from tests.support.portal.cluster_rules import CLUSTERS_SEEN, ClusterRules
from tests.support.portal.stage import GIB, at
from tests.support.portal.strategies import durations, minutes, names, people, sizes, which
from tests.support.portal.work_tracker import WorkTracker

pytestmark = [pytest.mark.portal, pytest.mark.heavy]

MACHINES = {"m1": (4, []), "m2": (6, ["GPU-a", "GPU-b"])}
GROUP = ("ada", "bob")
NOTICE = timedelta(minutes=15)
EXCEPTION_ENDS = at("5:00")
TOPICS_SEEN = Counter()


def most(person, what, instant):
    if what == "cpus":
        return 6000 if person == "eve" and instant < EXCEPTION_ENDS else 4000
    return 2000


class LabOverTime(ClusterRules, RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder, self.now = tempfile.TemporaryDirectory(), at("0:00")
        lasting = Settings(
            portal={"offline_after": "300d"},
            environments={"default_duration": "4h"},
            **databases.under_test.settings_for(Path(self.folder.name)),
        )
        self.lab = startup_cache.open_lab(Path(self.folder.name), lasting, lambda: self.now)
        self.sequence, self.actors, self.idle = itertools.count(1), {}, set()
        self.promised, self.guaranteed, self.stopped_by_hand = {}, {}, set()
        self.work = WorkTracker()

    def teardown(self):
        with closing(self.lab.database), self.lab.database.read() as session:
            TOPICS_SEEN.update(session.exec(select(Notification.topic)))
        self.folder.cleanup()

    @initialize(first=st.lists(st.tuples(people, sizes, durations), min_size=4, max_size=6))
    def set_up(self, first):
        with self.lab.database.write() as session:
            for uid, name in enumerate(("ada", "bob", "eve"), 90000):
                person = Person(id=name, name=name, uid=uid, gid=uid, created_at=self.now)
                session.add(person)
                if name in GROUP:
                    session.add(tables.Membership(person_id=name, name="g", folded_name="g", dn=""))
                self.actors[name] = account_status.actor_of(
                    self.lab, session, person.id, Origin("api")
                )
            for name, (cpus, _) in MACHINES.items():
                facts = {"architecture": "", "cpu_vendor": "", "cpu_model": "", "cpu_flags": []}
                facts |= {"found_cpus": cpus, "cpu_millis": cpus * 1000}
                facts |= dict.fromkeys(["found_memory_bytes", "memory_bytes"], 4 * GIB)
                own = {"id": name, "name": name, "credential_digest": name, "shares_cards": True}
                inventory = Inventory(**facts, disk_bytes=100 * GIB)
                session.add(Machine(**own, inventory=inventory, created_at=self.now))
        for limits in (
            {"cpus": 4, "gpus": 2, "gpu_hours": 8, "disks": 3},
            {"group": "g", "cpus": 7},
            {"person": "eve", "cpus": 6, "until": EXCEPTION_ENDS.isoformat()},
        ):
            quotas.put(self.lab, OPERATOR, quotas.NewQuota(**limits))
        self.machines_report()
        # A lab that is full from the start has something to decide.
        for name, (person, size, duration) in zip("abcabc", first, strict=False):
            self.ask(person, name, size, duration, queue=True)

    def rows(self, table, *conditions):
        with self.lab.database.read() as session:
            return session.exec(select(table).where(*conditions)).all()

    def one_of(self, table, number, ended):
        found = self.rows(table, getattr(table, ended).is_(None))
        found.sort(key=lambda one: (one.owner_id, one.name))
        return found[number % len(found)] if found else None

    def on_an_environment(self, number, use_case, *arguments):
        if one := self.one_of(tables.Environment, number, "delete_asked_at"):
            if use_case in (stop, delete, resize):
                self.stopped_by_hand.add(one.start_id)
            with suppress(Problem):
                use_case(self.lab, self.actors[one.owner_id], one.name, *arguments)
            self.follow_clusters_bookings()

    def span(self, ahead, length):
        return {
            "start": (self.now + timedelta(minutes=ahead)).isoformat(),
            "duration": length or "2h",
        }

    def remember(self, reservation):
        self.promised[reservation.owner, reservation.name] = [
            (
                occurrence.start,
                occurrence.end,
                reservation.cpus * 1000,
                reservation.gpus,
                occurrence.seats,
            )
            for occurrence in reservation.times
        ]

    def forget_own_guarantees(self):
        """A user who cancels a reservation also gives up the guarantees that used it."""
        for lease in self.rows(Lease, Lease.draws_on.is_not(None)):
            self.guaranteed.pop(lease.id, None)

    @rule(person=people, name=names, size=sizes, duration=durations, queue=st.booleans())
    def ask(self, person, name, size, duration, queue):
        asked = NewEnvironment(name=name, duration=duration, queue=queue, **size)
        with suppress(Problem):
            create(self.lab, self.actors[person], asked)

    @rule(person=people, name=names, size=sizes, ahead=minutes, length=durations, kind=which)
    def reserve(self, person, name, size, ahead, length, kind):
        more = [{}, {"new_environment": name}, {"environment": name}, {"group": "g"}, {"weeks": 2}]
        more += [{"seats": 2, "group": "g"}, {"seats": 3, "weeks": 2}]
        is_a_class = kind % 7 == 5
        span = self.span(0 if is_a_class and kind % 2 else ahead, length)
        asked = NewReservation(name=name, **size, **span, **more[kind % 7])
        with suppress(Problem):
            self.remember(manage.reserve(self.lab, self.actors[person], asked))
        self.take_seats()

    def take_seats(self):
        """No other start uses a class's seats."""
        classes = self.rows(Reservation, Reservation.ended_at.is_(None), Reservation.seats == 2)
        for lesson in sorted(classes, key=lambda one: (one.owner_id, one.name)):
            for student in sorted(GROUP):
                with suppress(Problem):
                    seat_taking.take(self.lab, self.actors[student], lesson.name, lesson.owner_id)

    @rule(number=which, size=sizes, ahead=minutes, length=durations, kind=which)
    def change_or_cancel(self, number, size, ahead, length, kind):
        if not (one := self.one_of(Reservation, number, "ended_at")):
            return
        self.forget_own_guarantees()
        actor, changes = (
            self.actors[one.owner_id],
            [size, self.span(ahead, length), {"duration": length}],
        )
        with suppress(Problem):
            if kind % 4 < 3:
                self.remember(
                    manage.change(self.lab, actor, one.name, ReservationChange(**changes[kind % 4]))
                )
            else:
                with_it = self.rows(Reservation, Reservation.batch == (one.batch or ""))
                manage.cancel(self.lab, actor, one.name)
                for gone in (one, *with_it):
                    self.promised.pop((gone.owner_id, gone.name), None)

    @rule(number=which, kind=which, duration=durations)
    def act(self, number, kind, duration):
        again = NewStart(duration=duration, queue=kind % 2)
        ways = [
            (extend, Extension(duration=duration)),
            (stop,),
            (start, again),
            (start, again),
            (delete,),
        ]
        self.on_an_environment(number, *ways[kind % 5])

    @rule(number=which, size=sizes, restart=st.booleans())
    def change_size(self, number, size, restart):
        self.on_an_environment(
            number,
            resize,
            NewSize(**{k: v for k, v in size.items() if k != "disk"}, restart=restart),
        )

    @rule(machine=st.sampled_from(list(MACHINES)), ahead=minutes)
    def plan_maintenance(self, machine, ahead):
        with suppress(Problem):
            asked = maintenance.NewMaintenance(machine=machine, **self.span(ahead + 60, "20m"))
            maintenance.plan(self.lab, OPERATOR, asked)

    @rule(name=names)
    def fall_idle_or_wake(self, name):
        self.idle ^= {name}

    @rule(
        steps=st.lists(st.sampled_from([15, 1, 4, 44, 60]), min_size=1, max_size=3),
        hears=st.booleans(),
    )
    def time_passes(self, steps, hears):
        for step in steps:
            self.now += timedelta(minutes=step)
            control_loop.tick(self.lab)
            if not hears:
                continue
            self.machines_report()
            control_loop.tick(self.lab)
            self.nothing_is_guaranteed_twice()

    def machines_report(self):
        for name, (_, cards) in MACHINES.items():
            found = desired_state.current(self.lab, agent := Agent(name, name))
            quiet = {start.id: 3 * 3600 * (start.name in self.idle) for start in found.starts}
            report = Report(
                **{"epoch": 0, "sequence": next(self.sequence), "condition": "ready"},
                free_disk_bytes=100 * GIB,
                **self.work.obey(name, found),
                deleted_disks=found.disks_to_delete,
                surroundings={"cards": {"found": [gpu(uuid) for uuid in cards]}},
                insides=[
                    {
                        "start_id": key,
                        "activity": {"quiet_seconds": seconds, "was_active": not seconds},
                    }
                    for key, seconds in quiet.items()
                ],
            )
            reports.record(self.lab, agent, report)

    def guarantees(self):
        """Return the leases that hold resources at each future instant of change."""
        leases = {row.id: row for row in self.rows(Lease, Lease.released_at.is_(None))}
        closures = self.rows(Maintenance)
        edges = {t for lease in leases.values() for t in (lease.starts_at, lease.guaranteed_until)}
        edges |= {closure.starts_at for closure in closures} | {EXCEPTION_ENDS}
        for instant in {self.now, *(edge for edge in edges if edge > self.now)}:
            holding = {
                k: x for k, x in leases.items() if x.starts_at <= instant < x.guaranteed_until
            }
            closed = {
                closure.machine_id
                for closure in closures
                if closure.starts_at <= instant < closure.ends_at
            }
            inside = [lease for lease in holding.values() if lease.draws_on in holding]
            yield (
                instant,
                [lease for lease in holding.values() if lease not in inside],
                inside,
                closed,
            )

    @invariant()
    def nothing_is_guaranteed_twice(self):
        for _, own, inside, closed in self.guarantees():
            assert not closed & {lease.machine_id for lease in own}
            assert_fit_their_machines(own)
            for booked in own:
                used = total(lease for lease in inside if lease.draws_on == booked.id)
                assert used <= total([booked])

    @invariant()
    def no_machine_is_told_to_run_more_than_it_has(self):
        ordered = {
            row.lease_id for row in self.rows(Start, Start.ended_at.is_(None), ~Start.is_held_back)
        }
        assert_fit_their_machines(self.rows(Lease, Lease.id.in_(ordered)))

    @invariant()
    def no_seat_has_two_people(self):
        classes = {x.id for x in self.rows(Reservation) if x.seats and x.group}
        present = self.rows(Lease, Lease.released_at.is_(None))
        for seat in (lease for lease in present if lease.reservation_id in classes):
            assert len({lease.person_id for lease in present if lease.draws_on == seat.id}) <= 1

    @invariant()
    def no_quota_is_passed(self):
        for instant, own, _, _ in self.guarantees():
            for person in self.actors:
                theirs = [lease for lease in own if lease.person_id == person]
                assert sum(lease.cpu_millis for lease in theirs) <= most(person, "cpus", instant)
                assert sum(len(x.cards) * x.card_millis for x in theirs) <= most(
                    person, "gpus", instant
                )
            assert sum(lease.cpu_millis for lease in own if lease.person_id in GROUP) <= 7000
        ahead = Counter()
        for row in self.rows(Lease, Lease.released_at.is_(None), Lease.reservation_id.is_not(None)):
            seconds = (row.guaranteed_until - max(self.now, row.starts_at)).total_seconds()
            ahead[row.person_id] += max(0, seconds) * len(row.cards) * row.card_millis
        assert max(ahead.values(), default=0) <= 8 * 3600 * 1000
        kept = self.rows(tables.Environment, tables.Environment.delete_asked_at.is_(None))
        assert max(Counter(lease.owner_id for lease in kept).values(), default=0) <= 3

    @invariant()
    def no_reservation_is_lost(self):
        """The exception is a reservation that stayed unused for its grace period."""
        ids = {
            (x.owner_id, x.name): x.id
            for x in self.rows(Reservation, Reservation.ended_at.is_(None))
        }
        leases = self.rows(Lease, Lease.reservation_id.is_not(None))
        for key, times in self.promised.items():
            for begins, ends, cpu_millis, gpus, seats in times:
                same = [
                    x
                    for x in leases
                    if (x.person_id, x.guaranteed_until) == (key[0], ends)
                    # A change during an occurrence books its free seats anew, from then on.
                    if x.starts_at == begins or (seats and begins < x.starts_at <= self.now)
                ]
                held = [x for x in same if x.reservation_id == ids.get(key) and not x.released_at]
                has_lapsed = self.now >= begins + timedelta(minutes=30) and not all(
                    x.used_at for x in same
                )
                if ends > self.now and (held or not has_lapsed):
                    assert [(x.cpu_millis, len(x.cards), x.note) for x in held] == [
                        (cpu_millis, gpus, "")
                    ] * (seats or 1)

    @invariant()
    def nothing_is_stopped_within_its_guarantee_or_without_notice(self):
        leases = {row.id: row for row in self.rows(Lease)}
        notices = self.rows(
            Notification, Notification.topic.in_(["stop-coming", "stopped", "idle"])
        )
        for row in self.rows(Start, ~Start.is_held_back):
            lease, its = leases[row.lease_id], [x for x in notices if x.start_id == row.id]
            if row.wanted is Wanted.STOPPED and row.id not in self.stopped_by_hand:
                [stopped] = [x.created_at for x in its if x.topic == "stopped"]
                warned = min(
                    (x.created_at for x in its if x.topic == "stop-coming"), default=stopped
                )
                assert lease.guaranteed_until <= stopped
                assert stopped - warned >= NOTICE or warned - lease.starts_at <= NOTICE
            elif not row.ended_at:
                was_idle = any(x.topic == "idle" for x in its) or lease.draws_on
                assert was_idle or lease.guaranteed_until >= self.guaranteed.get(
                    lease.id, at("0:00")
                )
                self.guaranteed[lease.id] = lease.guaranteed_until


def total(leases):
    used = Counter()
    for lease in leases:
        used.update({"cpus": lease.cpu_millis, "memory": lease.memory_bytes})
        used.update(dict.fromkeys(lease.cards, lease.card_millis))
    return used


def assert_fit_their_machines(leases):
    for name, (cpus, cards) in MACHINES.items():
        offered = Counter({"cpus": cpus * 1000, "memory": 4 * GIB, **dict.fromkeys(cards, 1000)})
        assert total(lease for lease in leases if lease.machine_id == name) <= offered


@pytest.mark.timeout(3000)
@pytest.mark.parametrize("runs", [20, pytest.param(250, marks=pytest.mark.slow)])
def test_guarantees_hold_whatever_users_do(runs):
    quick = {"phases": [Phase.generate], "suppress_health_check": list(HealthCheck)}
    TOPICS_SEEN.clear()
    CLUSTERS_SEEN.clear()
    topics = {"stop-coming", "stopped", "running", "reservation-released"}
    states = {"starting", "waiting", "booked"}
    # Hypothesis takes constants from the source, so any edit changes the examples of a seed.
    for number in range(5):
        run_state_machine_as_test(
            seed(number)(LabOverTime),
            settings=settings(max_examples=runs, stateful_step_count=50, **quick),
        )
        if topics <= TOPICS_SEEN.keys() and states <= CLUSTERS_SEEN.keys():
            break
    # Otherwise the runs were too tame to show anything.
    assert topics <= TOPICS_SEEN.keys()
    assert states <= CLUSTERS_SEEN.keys()
