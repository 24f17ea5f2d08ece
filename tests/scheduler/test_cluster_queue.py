"""A cluster gets its resources all at once: from the queue, borrowers or a reservation."""

import pytest

from tests.support.portal import api
from tests.support.portal.api import (
    book,
    create,
    get_environment,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.clusters import cluster, do, make, of_members, ordered, two_machines
from tests.support.portal.stage import timestamp

pytestmark = pytest.mark.portal

BOTH = ["sim-0", "sim-1"]


@pytest.fixture
def machines(stage):
    return two_machines(stage)


def booked(person, **more):
    return make(
        person, 2, **{"cpus": 4, "start": timestamp("9:00"), "end": timestamp("12:00")} | more
    )


@pytest.mark.heavy
def test_a_cluster_queues_as_a_whole_and_backfill_never_delays_it(stage, machines, ada, bob):
    create(bob, "long", cpus=4, duration="4h", machine="m1")
    waiting = make(ada, 2, cpus=4, duration="2h", queue=True)
    assert (waiting["state"], waiting["expected_start"]) == ("waiting", timestamp("4:00"))
    assert of_members(waiting, "queue_place") == [1, 1]
    refused(do(ada, "grow"), "busy")
    refused(api.ask(bob, "delays", duration="5h"), "no_room")
    for machine in ("m1", "m2"):
        refused(book(bob, "delays", "4:30", "5:00", machine=machine), "no_room")
    # At the same priority this smaller request would go first.
    assert create(bob, "behind", duration="5h", queue=True, priority=-2)["queue_place"] == 2
    create(bob, "short", cpus=4, duration="3h")
    ok(ada.put("/environments/sim-1/priority", json={"priority": -1}))
    assert of_members(cluster(ada), "priority") == [-1, -1]
    ok(bob.delete("/environments/behind"))

    stage.reach("0:00", "3:00", "3:44", "3:45", "3:59")
    assert not set(BOTH) & set(ordered(*machines))
    stage.reach("4:00")
    assert (ordered(*machines), cluster(ada)["guaranteed_until"]) == (BOTH, timestamp("6:00"))
    assert notifications(ada, "running") == [
        'The cluster "sim" is running. To connect: labyard ssh sim-0'
    ]


@pytest.mark.heavy
def test_no_member_starts_until_the_last_borrower_has_left(stage, machines, ada, bob):
    create(bob, "x", cpus=4, duration="1h", machine="m1")
    stage.reach("0:00", "2:00")
    assert make(ada, 2, cpus=4)["state"] == "waiting"
    machines[0].is_silent = True
    stage.now = stage.now.replace(minute=16)
    machines[0].report()
    stage.settle()
    assert ordered(*machines) == []
    machines[0].is_silent = False
    stage.settle()
    assert ordered(*machines) == BOTH


@pytest.mark.heavy
def test_freed_resources_spare_the_borrower(stage, machines, ada, bob):
    create(bob, "x", cpus=4, duration="1h", machine="m1")
    stage.reach("0:00", "2:00")
    make(ada, 2, cpus=4)
    stage.machine("m3")
    stage.settle()
    assert sorted(of_members(cluster(ada), "machine")) == ["m2", "m3"]
    assert (cluster(ada)["state"], get_environment(bob, "x")["stops_at"]) == ("running", None)


@pytest.mark.heavy
def test_maintenance_that_affects_one_member_cancels_the_start_of_all(stage, machines, ada, bob):
    create(bob, "x", cpus=4, duration="1h", machine="m1")
    stage.reach("0:00", "2:00")
    make(ada, 2, cpus=4)
    closed = {"machine": "m2", "start": "2:05", "duration": "1h", "force": True}
    ok(stage.admin.post("/maintenance", json=closed))
    stage.reach("2:00", "2:30")
    assert (cluster(ada)["state"], ordered(*machines)) == ("stopped", ["x"])
    assert 'The cluster "sim" did not start.' in notifications(ada, "failed")[0]


@pytest.mark.heavy
def test_a_booked_cluster_starts_together_and_again_within_its_time(stage, machines, ada, bob):
    assert (booked(ada)["state"], cluster(ada)["booked_start"]) == ("booked", timestamp("9:00"))
    refused(book(bob, "x", "11:00", "13:00"), "no_room")
    refused(ada.patch("/reservations/sim-0", json={"duration": "1h"}), "of_a_cluster")
    create(bob, "x", cpus=4, machine="m2")
    stage.reach("0:00", "8:44", "8:50")
    assert ordered(*machines) == ["x"]
    # Use of one member is use of all.
    for agent in machines:
        agent.finds("sim-0", 0, was_active=True)
        agent.finds("sim-1", 5)
    stage.reach("9:00", "9:01", "10:00")
    assert (ordered(*machines), cluster(ada)["guaranteed_until"]) == (BOTH, timestamp("12:00"))
    ok(do(ada, "stop"))
    stage.settle()
    assert of_members(ok(do(ada, "start")), "reservation") == BOTH


@pytest.mark.heavy
def test_a_reservation_waits_for_a_machine_that_is_down(stage, machines, ada):
    booked(ada)
    machines[1].is_silent = True
    stage.reach("8:00", "9:00", "9:05")
    assert (ordered(*machines), '"m2" is offline' in cluster(ada)["detail"]) == ([], True)
    machines[1].is_silent = False
    stage.reach("9:10")
    assert ordered(*machines) == BOTH


@pytest.mark.parametrize("how", ["cancelled", "deleted", "maintenance"])
def test_a_cluster_reservation_is_cancelled_as_a_whole_and_leaves_nothing(
    stage, machines, ada, how
):
    booked(ada)
    closed = {"machine": "m2", "start": "8:00", "duration": "5h", "force": True}
    ways = {
        "cancelled": lambda: ada.delete("/reservations/sim-1"),
        "deleted": lambda: ada.delete("/clusters/sim"),
        "maintenance": lambda: stage.admin.post("/maintenance", json=closed),
    }
    ok(ways[how]())
    stage.settle()
    assert [
        ok(ada.get(f"/{x}"))["items"] for x in ("clusters", "environments", "reservations")
    ] == [[]] * 3


def test_a_member_that_is_deleted_gives_back_its_own_part_alone(stage, machines, ada):
    booked(ada, cpus=1)
    ok(ada.delete("/environments/sim-0"))
    stage.reach("0:00", "9:00")
    assert ordered(*machines) == ["sim-1"]
    assert [reservation["name"] for reservation in ok(ada.get("/reservations"))["items"]] == [
        "sim-1"
    ]


def test_a_stopped_cluster_can_be_booked_and_keeps_its_disks_when_that_is_cancelled(
    stage, machines, ada
):
    make(ada, 2)
    times = {"start": "9:00", "end": "12:00"}
    refused(do(ada, "start", **times), "still_running")
    stage.settle()
    ok(do(ada, "stop"))
    stage.settle()
    assert ok(do(ada, "start", **times))["state"] == "booked"
    ok(ada.delete("/reservations/sim-0"))
    assert of_members(cluster(ada), "state") == ["stopped", "stopped"]


def test_members_use_their_owners_reservation_as_far_as_it_goes(stage, machines, ada):
    reserve(ada, "mine", "0:00", "5:00", cpus=4, memory="8G", machine="m1")
    made = make(ada, 3, cpus=2)
    assert of_members(made, "reservation") == ["mine", "mine", None]
    assert of_members(made, "machine") == ["m1", "m1", "m2"]


def test_a_reservation_waits_where_a_borrower_leaves_resources_for_one_member_only(stage, ada, bob):
    machine = stage.machine()
    create(bob, "x", cpus=2, duration="1h")
    booked(ada, cpus=2)
    # The portal was away, so the borrower has yet to get its notice.
    stage.reach("0:00", "9:00")
    assert ordered(machine) == ["x"]
    stage.reach("9:16")
    assert ordered(machine) == BOTH
