"""Reservations and guarantees are kept as far as possible through outages and maintenance."""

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
)
from tests.support.portal.stage import Stage, timestamp

pytestmark = pytest.mark.portal


def close(stage, start, end, **more):
    body = {"machine": "m1", "start": timestamp(start), "end": timestamp(end), **more}
    return stage.admin.post("/maintenance", json=body)


def test_the_reservations_of_a_silent_machine_move(stage, agent, ada):
    reserve(ada, "class", "9:00", "12:00", weeks=3, new_environment="lesson")
    stage.machine("m2")
    agent.is_silent = True
    stage.reach("0:01")
    assert {occurrence["machine"] for occurrence in get_reservation(ada, "class")["times"]} == {
        "m2"
    }
    [text] = notifications(ada, "reservation-moved")
    assert 'has moved to "m2", since machine "m1" is offline' in text
    stage.reach("9:00")
    assert (get_environment(ada, "lesson")["state"], get_environment(ada, "lesson")["machine"]) == (
        "running",
        "m2",
    )


def test_a_reservation_that_cannot_move_is_kept_and_its_owner_is_notified_once(stage, agent, ada):
    reserve(ada, "class", "9:00", "12:00", weeks=3)
    agent.is_silent = True
    for time in ("0:01", "9:00", "10:00"):
        stage.reach(time)
    assert get_reservation(ada, "class")["state"] == "endangered"
    assert notifications(ada) == ["reservation-endangered"]
    agent.is_silent = False
    stage.reach("10:05")
    assert (notifications(ada)[1], get_reservation(ada, "class")["state"]) == (
        "reservation-safe",
        "open",
    )
    assert create(ada, "late")["reservation"] == "class"


def test_a_reservation_in_use_stays_on_its_silent_machine(stage, agent, ada):
    reserve(ada, "mine", "0:00", "12:00")
    create(ada, "job")
    stage.settle()
    stage.machine("m2")
    agent.is_silent = True
    stage.reach("1:00")
    assert (get_reservation(ada, "mine")["machine"], notifications(ada)) == (
        "m1",
        ["reservation-endangered"],
    )


def test_a_portal_that_has_just_started_marks_no_machine_as_failed(tmp_path):
    with Stage(tmp_path) as stage:
        stage.machine()
        reserve(stage.admin, "class", "9:00", "12:00")
    with Stage(tmp_path, now="5:00") as stage:
        stage.settle()
        assert notifications(stage.admin) == []
        stage.reach("5:01")
        assert notifications(stage.admin) == ["reservation-endangered"]


@pytest.mark.parametrize(
    "fault",
    [
        None,
        {"problem": "its memory has faults"},
        {"outsiders": [{"pid": 1, "account": "eve", "program": "x", "memory_bytes": 1}]},
    ],
    ids=["missing", "failed", "used from outside"],
)
def test_a_booked_gpu_that_cannot_be_used_is_swapped_and_the_other_stays(stage, ada, bob, fault):
    agent = stage.machine(cpus=8, cards=[gpu(f"GPU-{letter}") for letter in "abc"])
    [hers] = reserve(ada, "hers", "9:00", "12:00", gpus=1)["cards"]
    [his] = reserve(bob, "his", "9:00", "12:00", gpus=1)["cards"]
    agent.cards = [gpu for gpu in agent.cards if gpu["uuid"] != hers]
    agent.cards += [gpu(hers, **fault)] if fault else []
    stage.settle()
    [new] = get_reservation(ada, "hers")["cards"]
    assert (new not in (hers, his), get_reservation(bob, "his")["cards"]) == (True, [his])
    assert (notifications(ada), notifications(bob)) == (["reservation-moved"], [])


def test_a_machine_that_offers_less_keeps_as_many_reservations_as_it_can(stage, agent, ada, bob):
    for person in (ada, bob):
        reserve(person, "class", "9:00", "12:00", cpus=2)
    stage.machine("m2", cpus=2)
    agent.inventory["cpu_millis"] = 2000
    agent.hello()
    stage.settle()
    found = [get_reservation(person, "class") for person in (ada, bob)]
    assert {(item["machine"], item["state"]) for item in found} == {
        ("m1", "booked"),
        ("m2", "booked"),
    }
    assert sorted(notifications(ada) + notifications(bob)) == ["reservation-moved"]


def test_a_reservation_follows_the_disk_of_its_environment(stage, agent, ada, bob):
    reserve(ada, "run", "9:00", "12:00", cpus=4, new_environment="train")
    stage.machine("m2")
    create(bob, "blocker", cpus=4, duration="2h", machine="m1")
    ok(ada.post("/environments/train/start", json={"duration": "1h"}))
    stage.settle()
    assert get_reservation(ada, "run")["machine"] == "m2"


def test_draining_moves_reservations_or_notifies_their_owners_and_stops_nothing(
    stage, agent, ada, bob
):
    create(ada, "job", machine="m1")
    stage.settle()
    reserve(ada, "tied", "9:00", "12:00", environment="job")
    reserve(bob, "free", "9:00", "12:00")
    stage.machine("m2")
    ok(stage.admin.patch("/machines/m1", json={"drained": True, "reason": "new fans"}))
    assert (notifications(ada), notifications(bob)) == (
        ["reservation-endangered"],
        ["reservation-moved"],
    )
    assert 'machine "m1" is drained' in refused(ask(bob, "x", machine="m1"), "no_room")["detail"]
    stage.reach("2 0:00")
    assert (get_environment(ada, "job")["state"], get_environment(ada, "job")["borrowed"]) == (
        "running",
        True,
    )
    ada.post("/environments/job/stop")
    stage.settle()
    assert get_environment(ada, "job")["state"] == "stopped"
    ok(stage.admin.patch("/machines/m1", json={"drained": False}))
    create(bob, "x", machine="m1")


def test_nothing_is_scheduled_into_planned_maintenance(stage, agent, ada):
    planned = ok(close(stage, "9:00", "12:00"))
    assert "beside maintenance" in refused(book(ada, "x", "11:00", "13:00"), "no_room")["detail"]
    assert create(ada, "job")["guaranteed_until"] == timestamp("9:00")
    stage.reach("8:44")
    stage.reach("9:00")
    assert "UTC for maintenance" in get_environment(ada, "job")["detail"]
    ok(stage.admin.delete(f"/maintenance/{planned['id']}"))
    ok(ada.post("/environments/job/start"))


def test_maintenance_breaks_a_guarantee_only_by_force_and_notifies_the_owner(
    stage, agent, ada, bob
):
    create(ada, "job", duration="10h")
    reserve(bob, "moves", "9:00", "12:00")
    for name, start, end in (
        ("cut", "7:00", "10:00"),
        ("late", "11:00", "15:00"),
        ("lost", "10:00", "11:00"),
    ):
        reserve(bob, name, start, end, machine="m1")
    stage.machine("m2")
    before = stage.dump()
    affected = refused(close(stage, "9:00", "12:00"), "promised")["affected"]
    assert sorted(entry.split()[-1] for entry in affected) == [
        "ada/job",
        "bob/cut",
        "bob/late",
        "bob/lost",
    ]
    assert stage.dump() == before

    ok(close(stage, "9:00", "12:00", force=True, reason="new <fans>"))
    left = {
        reservation["name"]: (reservation["machine"], reservation["when"][16:])
        for reservation in ok(bob.get("/reservations"))["items"]
    }
    assert left == {
        "cut": ("m1", "07:00 to 09:00 UTC"),
        "moves": ("m2", "09:00 to 12:00 UTC"),
        "late": ("m1", "12:00 to 15:00 UTC"),
    }
    assert sorted(notifications(bob)) == [*["maintenance"] * 3, "reservation-moved"]
    assert get_environment(ada, "job")["guaranteed_until"] == timestamp("9:00")
    assert "(new <fans>)" in notifications(ada, "maintenance")[0]


def test_blocking_a_user_cancels_their_reservations_and_requests_and_stops_their_work(
    stage, agent, ada, bob
):
    reserve(ada, "now", "0:00", "12:00", cpus=2)
    reserve(ada, "later", "5 0:00", "5 12:00", weeks=3, new_environment="unmade")
    create(ada, "inside", cpus=2)
    create(ada, "outside", cpus=2, duration="3d")
    create(ada, "queued", queue=True)
    stage.settle()
    ok(stage.admin.post("/people/ada/block"))
    stage.reach("1:00")
    assert ok(stage.admin.get("/reservations?everyone=true"))["items"] == []
    left = ok(stage.admin.get("/environments?owner=ada"))["items"]
    assert {occurrence["name"]: occurrence["state"] for occurrence in left} == dict.fromkeys(
        ("inside", "outside", "queued"), "stopped"
    )
    assert create(bob, "his", cpus=4)["state"] == "starting"


def test_nobody_is_stopped_for_a_reservation_that_cannot_start(stage, agent, ada, bob):
    create(bob, "old", cpus=4, duration="1h")
    reserve(ada, "class", "9:00", "12:00", cpus=4, new_environment="lesson")
    ok(stage.admin.patch("/machines/m1", json={"drained": True}))
    stage.reach("8:44", "8:59", "9:20")
    assert (get_environment(bob, "old")["state"], notifications(bob)) == ("running", [])


def test_maintenance_makes_no_reservation_late_without_force(stage, agent, ada):
    reserve(ada, "class", "9:00", "12:00", cpus=4)
    stage.reach("8:58")
    refused(close(stage, "9:00", "9:10"), "promised")


def test_the_occurrences_of_a_reservation_for_a_new_environment_move_together(stage, agent, ada):
    reserve(ada, "class", "9:00", "12:00", weeks=3, new_environment="lesson", disk="60G")
    stage.machine("m2")
    ok(close(stage, "7 8:00", "7 13:00"))
    assert {occurrence["machine"] for occurrence in get_reservation(ada, "class")["times"]} == {
        "m2"
    }


def test_a_reservation_that_maintenance_has_cut_can_still_be_changed(stage, agent, ada):
    reserve(ada, "class", "9:00", "17:00", cpus=4, weeks=3)
    ok(close(stage, "15:00", "18:00", force=True))
    lost = ok(close(stage, "7 8:00", "7 18:00", force=True))
    changed = ok(ada.patch("/reservations/class", json={"cpus": 2}))
    assert [occurrence["end"] for occurrence in changed["times"]] == [
        timestamp("15:00"),
        timestamp("14 17:00"),
    ]
    ok(stage.admin.delete(f"/maintenance/{lost['id']}"))
    again = ok(ada.patch("/reservations/class", json={"start": timestamp("7 9:00"), "weeks": 1}))
    assert again["start"] == timestamp("7 9:00")
