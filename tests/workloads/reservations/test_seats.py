"""Reservations with seats. The clock begins at 0:00 UTC on Tuesday, 1 January 2030."""

import pytest

from tests.support.portal.api import (
    ask,
    book,
    create,
    get_environment,
    get_reservation,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.snapshots import SnapshotAgent, add_environment, take
from tests.support.portal.stage import GIB, timestamp

pytestmark = pytest.mark.portal

NAMES = ("s1", "s2", "s3", "s4")


@pytest.fixture
def students(stage, ada):
    found = [stage.person(name) for name in NAMES]
    ok(ada.post("/local-groups", json={"name": "ml101"}))
    ok(ada.post("/local-groups/ml101/members", json={"people": NAMES}))
    return found


@pytest.fixture
def machines(stage):
    return [SnapshotAgent.on(stage, name) for name in ("m1", "m2")]


def lesson(teacher, seats=3, **more):
    fields = {"group": "ml101", "seats": seats, "cpus": 2, "memory": "1G"} | more
    return reserve(teacher, "class", "9:00", "10:00", **fields)


def sit(student):
    return student.post("/reservations/class/seat")


def test_seats_span_machines_and_each_student_gets_one(stage, machines, ada, bob, students):
    made = lesson(ada, seats=4)
    assert (made["seats"], made["machine"], made["cpus"], len(made["times"])) == (4, "m1, m2", 2, 1)
    refused(book(bob, "other", "9:00", "10:00"), "no_room")
    assert "from Tue 1 Jan 2030, 08:5" in refused(sit(students[0]), "not_open_yet")["detail"]
    stage.reach("9:00")
    assert len(notifications(ada, "reservation-open")) == 1

    refused(ask(students[0], "own", cpus=2), "no_room")
    assert [ok(sit(student))["reservation"] for student in students] == ["class"] * 4
    refused(sit(ada), "no_free_seat")
    refused(sit(bob), "not_found")
    assert get_reservation(ada, "class")["seats_taken"] == 4


def test_a_students_other_environments_leave_their_seat_free(stage, machines, ada, students):
    lesson(ada, seats=2)
    create(students[0], "earlier", cpus=2, machine="m1")
    stage.reach("8:00", "8:50", "9:00", "9:05")
    assert create(students[1], "later", cpus=1)["reservation"] is None
    assert get_environment(students[0], "earlier")["reservation"] is None
    assert [ok(sit(student))["reservation"] for student in students[:2]] == ["class"] * 2


def test_a_seat_that_was_in_use_before_it_had_a_group_says_what_to_stop(
    stage, machines, ada, students
):
    lesson(ada, seats=2, group=None)
    stage.reach("9:00")
    create(ada, "own", cpus=2)
    ok(ada.patch("/reservations/class", json={"group": "ml101"}))
    assert 'Your seat is used by "own"' in refused(sit(ada), "seat_in_use")["detail"]


def test_without_a_group_the_owner_uses_every_seat(stage, machines, ada):
    lesson(ada, seats=4, group=None)
    stage.reach("9:00")
    assert [create(ada, name, cpus=2)["reservation"] for name in NAMES] == ["class"] * 4


def test_each_student_keeps_their_own_copy_from_week_to_week(stage, machines, ada, students):
    add_environment(stage, machines[0], teacher := stage.client(ada), "prepared", machine="m1")
    take(stage, teacher, "week1", "prepared")
    teacher.stop("prepared")
    stage.settle()
    made = lesson(ada, weeks=2, **{"from": "prepared@week1"})
    assert made["starting_point"] == "ada/prepared@week1"
    refused(ada.patch("/reservations/class", json={"disk": "512M"}), "invalid")

    stage.reach("9:00")
    first = [ok(sit(student)) for student in students[:3]]
    stage.settle()
    starts = [(agent, start) for agent in machines for start in agent.orders()["starts"]]
    copies = {
        x["owner"]["name"]: agent.disks[x["disk_id"]] for agent, x in starts if x["name"] == "class"
    }
    assert copies == dict.fromkeys(NAMES[:3], "one")
    assert [seat["guaranteed_until"] for seat in first] == [timestamp("10:00")] * 3
    assert [seat["renews"] for seat in first] == [False] * 3
    assert ok(sit(students[0]))["created_at"] == first[0]["created_at"]
    stage.reach("9:45", "10:01")
    assert [get_environment(student, "class")["borrowed"] for student in students[:3]] == [True] * 3
    for student in students[:3]:
        ok(student.post("/environments/class/stop"))

    stage.reach("11:00", "7 9:00")
    again = [ok(sit(student)) for student in reversed(students[:3])][::-1]
    assert [(x["machine"], x["created_at"]) for x in again] == [
        (x["machine"], x["created_at"]) for x in first
    ]
    ok(ada.delete("/environments/prepared/snapshots/week1/shares"))
    refused(sit(students[3]), "no_starting_point")


def test_an_environment_that_still_runs_takes_its_seat_without_a_restart(
    stage, machines, ada, students
):
    lesson(ada, seats=1, cpus=1, weeks=2)
    stage.reach("9:00")
    ok(sit(students[0]))
    stage.reach("9:01", "10:01", "7 9:00")
    start = next(x for agent in machines for x in agent.orders()["starts"])
    assert get_environment(students[0], "class")["borrowed"]
    again = ok(sit(students[0]))
    assert (again["reservation"], again["guaranteed_until"]) == ("class", timestamp("7 10:00"))
    refused(sit(students[1]), "no_free_seat")
    assert [x["id"] for agent in machines for x in agent.orders()["starts"]] == [start["id"]]


def test_a_late_student_gets_a_seat_but_an_unused_class_is_released(stage, machines, ada, students):
    lesson(ada, weeks=2)
    stage.reach("9:00")
    ok(sit(students[0]))
    stage.reach("9:50")
    assert ok(sit(students[1]))["reservation"] == "class"
    for student in students[:2]:
        ok(student.post("/environments/class/stop"))
    stage.reach("10:00", "7 9:00", "7 9:50")
    assert len(notifications(ada, "reservation-released")) == 1
    assert ok(ada.get("/reservations"))["items"] == []


def test_a_class_grows_and_runs_longer_while_students_work(stage, machines, ada, students):
    lesson(ada, seats=2, weeks=2)
    stage.reach("9:00")
    seated = [ok(sit(student)) for student in students[:2]]
    stage.reach("9:10")
    refused(ada.patch("/reservations/class", json={"seats": 1}), "still_running")
    changed = ok(ada.patch("/reservations/class", json={"seats": 3, "end": "10:30"}))
    assert [(x["seats"], x["end"]) for x in changed["times"]] == [
        (3, timestamp("10:30")),
        (3, timestamp("7 10:30")),
    ]
    ok(sit(students[2]))
    refused(sit(students[3]), "no_free_seat")
    now = get_environment(students[0], "class")
    assert (now["state"], now["machine"]) == ("running", seated[0]["machine"])
    assert now["guaranteed_until"] == timestamp("10:30")
    ok(ada.patch("/reservations/class", json={"end": "9:30"}))
    stage.reach("9:11", "9:31")
    assert get_environment(students[0], "class")["borrowed"]


def test_a_refusal_says_how_many_fit_and_books_nothing(stage, machines, ada, bob, students):
    reserve(bob, "exam", "7 9:00", "7 12:00", cpus=4)
    before, size = stage.dump_without_demand(), {"cpus": 2, "memory": "1G"}
    no = refused(book(ada, "class", "9:00", "10:00", seats=5, **size), "never_fits")
    assert "Even with every machine empty, it has space for 4" in no["detail"]
    no = refused(book(ada, "class", "9:00", "10:00", seats=3, weeks=3, **size), "no_room")
    assert (no["most_seats"], no["skip"]) == (2, ["2030-01-08"])
    no = refused(book(ada, "class", "7 9:00", "7 10:00", seats=3, **size), "no_room")
    assert no["earliest_start"] == timestamp("7 12:00")
    assert stage.dump_without_demand() == before
    set_quota(stage, person="ada", cpus=5)
    refused(book(ada, "class", "9:00", "10:00", seats=3, **size), "over_quota")


def test_seats_share_gpus_and_a_small_drive_evenly(stage, ada, students):
    stage.machine(cpus=16, cards=[gpu("GPU-a"), gpu("GPU-b")], disk_bytes=72 * GIB)
    ok(stage.admin.patch("/machines/m1", json={"shares_cards": True}))
    made = lesson(ada, seats=8, cpus=1, memory="512M", gpu_share=0.25)
    assert (sorted(made["cards"]), made["disk_bytes"]) == (["GPU-a", "GPU-b"], 4 * GIB)
    refused(ada.patch("/reservations/class", json={"seats": 9}), "never_fits")


def test_seats_leave_a_machine_for_maintenance_and_return(stage, machines, ada, bob, students):
    lesson(ada, weeks=2)
    stage.machine("m3", cpus=2)
    window = {"machine": "m1", "start": "8:00", "end": "11:00", "force": True}
    reserve(bob, "filler", "9:00", "10:00", cpus=2, machine="m2")
    planned = ok(stage.admin.post("/maintenance", json=window))
    times = get_reservation(ada, "class")["times"]
    assert [(x["seats"], x["machine"]) for x in times] == [(2, "m2, m3"), (3, "m1, m2")]
    assert len(notifications(ada, "maintenance")) == 1
    ok(stage.admin.delete(f"/maintenance/{planned['id']}"))
    times = get_reservation(ada, "class")["times"]
    assert [(x["seats"], x["machine"]) for x in times] == [(3, "m1, m2")] * 2
