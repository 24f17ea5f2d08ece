import pytest

from tests.support.portal.api import (
    ask,
    book,
    create,
    get_environment,
    gpu,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.stage import timestamp

pytestmark = pytest.mark.portal


@pytest.fixture
def agent(stage):
    return stage.machine(cpus=8, cards=[gpu("GPU-a"), gpu("GPU-b")])


def test_a_user_over_quota_borrows_idle_resources_and_preempts_nobody(stage, agent, ada, bob):
    set_quota(stage, gpus=1)
    assert not create(ada, "first", gpus=1)["borrowed"]
    second = create(ada, "second", gpus=1)
    assert (second["state"], second["borrowed"]) == ("starting", True)
    assert "since your quota is 1 GPU at once" in second["guarantee"]
    assert (
        "could only borrow idle resources"
        in refused(ask(ada, "third", gpus=1), "no_room")["detail"]
    )
    refused(ada.post("/environments/second/extend"), "cannot_extend")

    assert create(bob, "his", gpus=1)["state"] == "waiting"
    assert [get_environment(ada, name)["stops_at"] for name in ("first", "second")] == [
        None,
        timestamp("0:15"),
    ]


def test_a_borrower_gets_a_guarantee_once_the_quota_allows_it(stage, agent, ada):
    set_quota(stage, person=" Ada", cpus=2)
    for name in ("first", "second"):
        create(ada, name, cpus=2)
    ada.post("/environments/first/stop")
    stage.reach("1:00")
    assert get_environment(ada, "second")["guaranteed_until"] == timestamp("1 1:00")


def test_reservations_count_against_a_quota_and_their_use_is_not_counted_twice(stage, agent, ada):
    set_quota(stage, memory="4 gb")
    reserve(ada, "class", "9:00", "12:00", memory="4G")
    no = refused(book(ada, "more", "11:00", "13:00"), "over_quota")
    assert ("4G of memory at once" in no["detail"], no["earliest_start"]) == (
        True,
        timestamp("12:00"),
    )
    assert create(ada, "before")["guaranteed_until"] == timestamp("9:00")
    stage.reach("9:00")
    assert not create(ada, "inside", memory="4G")["borrowed"]
    [limit] = ok(ada.get("/me/quota"))["items"]
    assert (limit["limit"], limit["in_words"]) == ("memory", "4G of 4G")


def test_gpu_hours_are_those_booked_ahead(stage, agent, ada):
    set_quota(stage, gpu_hours=20)
    reserve(ada, "class", "9:00", "13:00", gpus=2, weeks=2)
    no = refused(book(ada, "more", "1 9:00", "1 14:00", gpus=1), "over_quota")
    assert no["detail"] == "This makes 21 GPU-hours booked ahead, and your quota is 20."
    refused(ada.patch("/reservations/class", json={"weeks": 3}), "over_quota")
    ok(ada.patch("/reservations/class", json={"end": "14:00"}))
    reserve(ada, "no-cards", "1 9:00", "1 14:00")
    stage.reach("15:00")
    reserve(ada, "more", "1 9:00", "1 14:00", gpus=2)


def test_the_longest_lease_bounds_durations_renewals_and_reservations(stage, agent, ada):
    set_quota(stage, longest="1d12h")
    long = create(ada, "long", duration="7d")
    assert long["guaranteed_until"] == timestamp("1 12:00")
    assert "your quota is 1d12h for one lease" in long["guarantee"]
    create(ada, "open")
    refused(book(ada, "week", "9:00", "2 9:00"), "over_quota")
    stage.reach("23:30")
    assert get_environment(ada, "open")["guaranteed_until"] == timestamp("1 12:00")
    stage.reach("2 0:00")
    assert (get_environment(ada, "open")["borrowed"], get_environment(ada, "open")["state"]) == (
        True,
        "running",
    )


def test_the_disk_quota_cannot_be_exceeded_and_includes_reserved_disks(stage, agent, ada):
    set_quota(stage, disks=2, disk="25G")
    reserve(ada, "run", "9:00", "12:00", new_environment="first")
    assert (
        "25G of disks, and this makes 30G"
        in refused(ask(ada, "x", disk="20G"), "over_quota")["detail"]
    )
    create(ada, "second")
    assert "2 disks kept" in refused(ask(ada, "x", disk="1G"), "over_quota")["detail"]
    ada.delete("/environments/second")
    create(ada, "x")


def test_an_exception_holds_for_its_limits_and_no_guarantee_outlasts_it(stage, agent, ada, bob):
    set_quota(stage, gpus=1, disks=9)
    set_quota(stage, person="ada", gpus=2, until="tomorrow 12:00")
    limits = {
        limit["limit"]: (limit["most"], limit["until"])
        for limit in ok(ada.get("/me/quota"))["items"]
    }
    assert limits == {"gpus": (2, timestamp("1 12:00")), "disks": (9, None)}
    refused(book(bob, "his", "9:00", "12:00", gpus=2), "over_quota")
    refused(book(ada, "late", "1 11:00", "1 13:00", gpus=2), "over_quota")
    assert create(ada, "deadline", gpus=2, duration="3d")["guaranteed_until"] == timestamp(
        "1 12:00"
    )
    stage.reach("1 12:00")
    assert [quota["whose"] for quota in ok(stage.admin.get("/quotas"))["items"]] == ["each person"]


def test_a_quota_replaces_the_one_before_and_takes_no_guarantee_away(stage, agent, ada):
    create(ada, "first", cpus=4)
    set_quota(stage, cpus=8)
    quota = set_quota(stage, cpus=0)
    stage.settle()
    assert ok(stage.admin.get("/quotas"))["items"] == [quota]
    assert (get_environment(ada, "first")["borrowed"], create(ada, "second")["borrowed"]) == (
        False,
        True,
    )
    ok(stage.admin.delete(f"/quotas/{quota['id']}"))
    stage.settle()
    assert not get_environment(ada, "second")["borrowed"]


def test_a_group_quota_counts_all_members_even_with_a_cycle_of_groups(directory, portal):
    for name in ("ada", "bob", "eve"):
        directory.add_person(name)
    directory.add_group("inner", "ada")
    directory.add_group("outer", "bob", "@inner")
    directory.set_members("inner", "ada", "@outer")
    stage = portal()
    stage.machine(cpus=8)
    set_quota(stage, group="@Outer", cpus=3)
    made = [create(stage.signed_in(name), "x", cpus=2) for name in ("bob", "ada", "eve")]
    assert [environment["borrowed"] for environment in made] == [False, True, False]
    assert "the quota of @outer is 3 CPUs at once" in made[1]["guarantee"]


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({}, "needs at least one limit"),
        ({"gpus": -1}, "gpus must be a number"),
        ({"gpus": "nan"}, "gpus must be a number"),
        ({"memory": "16"}, "write 16G or 16M"),
        ({"gpus": 1, "person": "nobody"}, "Nobody who may use this lab"),
        ({"gpus": 1, "person": "admin", "group": "x"}, "cannot both be given"),
        ({"gpus": 1, "group": " @"}, "group must not be empty"),
        ({"gpus": 1, "until": "2029-01-01"}, "until is in the past"),
    ],
)
def test_a_bad_quota_is_refused_with_its_cause(stage, body, words):
    assert words in refused(stage.admin.post("/quotas", json=body), "invalid")["detail"]


def test_no_start_is_offered_where_no_other_time_would_help(stage, agent, ada, bob):
    reserve(bob, "his", "9:00", "12:00", cpus=8)
    for limit in ({"longest": "2h"}, {"gpu_hours": 1}):
        set_quota(stage, person="ada", **limit)
        assert "earliest_start" not in refused(
            book(ada, "x", "9:00", "14:00", gpus=1), "over_quota"
        )
        asked = ok(ada.post("/availability", json={"start": "13:00", "duration": "5h", "gpus": 1}))
        assert (asked["fits"], asked["earliest_start"]) == (False, None)


def test_a_reservation_that_moves_off_a_running_environment_passes_no_quota(stage, agent, ada):
    set_quota(stage, gpus=1)
    [held] = create(ada, "x", gpus=1, duration="20h")["cards"]
    reserve(ada, "more", "9:00", "12:00", environment="x", disk="10G")
    agent.cards = [gpu for gpu in agent.cards if gpu["uuid"] != held["uuid"]]
    stage.settle()
    assert get_environment(ada, "x")["guaranteed_until"] == timestamp("9:00")
