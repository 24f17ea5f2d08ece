"""Guarantees renew, end and are extended. Borrowers are preempted after a grace period."""

import pytest

from tests.support.portal.api import (
    ask,
    book,
    create,
    get_environment,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.stage import timestamp

pytestmark = pytest.mark.portal


def test_a_busy_environment_renews_itself_and_one_with_a_duration_does_not(stage, agent, ada):
    create(ada, "open")
    create(ada, "fixed", duration="1d")
    stage.reach("22:59")
    assert (get_environment(ada, "open")["guaranteed_until"], notifications(ada)) == (
        timestamp("1 0:00"),
        [],
    )
    stage.reach("23:00")
    assert get_environment(ada, "open")["guaranteed_until"] == timestamp("1 23:00")
    [warning] = notifications(ada, "guarantee-ending")
    assert 'The guarantee of "fixed" ends on Wed 2 Jan 2030, 00:00 UTC' in warning
    assert "labyard extend fixed" in warning
    assert [word["text"] for word in agent.orders()["words"]] == [warning]

    stage.reach("3 0:00")
    fixed = get_environment(ada, "fixed")
    assert (fixed["state"], fixed["borrowed"], len(notifications(ada))) == ("running", True, 1)


def test_renewal_stops_at_a_reservation_and_the_warning_says_so(stage, agent, ada, bob):
    create(ada, "train", cpus=4)
    reserve(bob, "next", "1 6:00", "1 9:00")
    stage.reach("23:30")
    assert get_environment(ada, "train")["guaranteed_until"] == timestamp("1 6:00")
    stage.reach("1 5:00")
    assert "its resources are needed for a reservation" in notifications(ada, "guarantee-ending")[0]
    bob.delete("/reservations/next")
    stage.settle()
    assert get_environment(ada, "train")["guaranteed_until"] == timestamp("2 5:00")


def test_extending_is_one_step_and_never_breaks_a_guarantee(stage, agent, ada, bob):
    create(ada, "train", cpus=4, duration="2h")
    reserve(bob, "next", "9:00", "12:00")

    def extend(**body):
        return ada.post("/environments/train/extend", json=body)

    assert ok(extend(duration="90m"))["guaranteed_until"] == timestamp("3:30")
    assert refused(extend(until="10:00"), "cannot_extend")["latest_end"] == timestamp("9:00")
    assert get_environment(ada, "train")["guaranteed_until"] == timestamp("3:30")
    stage.reach("5:00")
    extended = ok(ada.post("/environments/train/extend"))
    assert (extended["guaranteed_until"], extended["borrowed"]) == (timestamp("9:00"), False)
    assert "needed for a reservation" in refused(extend(), "cannot_extend")["detail"]


def test_a_borrower_gets_a_grace_period_and_the_request_waits_for_it_to_stop(
    stage, agent, ada, bob
):
    create(ada, "old", cpus=4, duration="1h")
    stage.reach("2:00")
    new = create(bob, "new", cpus=2, duration="3h")
    assert (new["state"], new["expected_start"]) == ("waiting", timestamp("2:15"))
    assert get_environment(ada, "old")["stops_at"] == timestamp("2:15")
    assert (
        'Environment "old" will be stopped on Tue 1 Jan 2030, 02:15 UTC'
        in agent.orders()["words"][0]["text"]
    )

    stage.reach("2:14")
    assert [(start["name"], start["wanted"]) for start in agent.orders()["starts"]] == [
        ("old", "running")
    ]
    agent.is_silent = True
    stage.advance(minutes=1)
    agent.report()
    stage.settle()
    # Its resources stay leased until the agent reports that it has stopped.
    assert [(start["name"], start["wanted"]) for start in agent.orders()["starts"]] == [
        ("old", "stopped")
    ]
    agent.is_silent = False
    stage.reach("2:20")
    old, new = get_environment(ada, "old"), get_environment(bob, "new")
    assert (old["state"], new["state"]) == ("stopped", "running")
    assert "stopped on Tue 1 Jan 2030, 02:15 UTC for another environment" in old["detail"]
    assert new["guaranteed_until"] == timestamp("5:20")
    assert (notifications(ada), notifications(bob)) == (["stop-coming", "stopped"], ["running"])
    assert agent.orders()["disks_to_delete"] == []


def test_nobody_is_preempted_while_anything_else_fits(stage, agent, ada, bob):
    stage.machine("big", cpus=64)
    create(ada, "old", cpus=4, duration="1h", machine="m1")
    stage.reach("2:00")
    assert create(bob, "new", cpus=4)["machine"] == "big"
    assert reserve(bob, "later", "9:00", "10:00", cpus=4)["machine"] == "big"
    assert get_environment(ada, "old")["stops_at"] is None


def test_idle_borrowers_are_preempted_first_and_no_more_than_needed(stage, ada, bob):
    agents = [stage.machine(name, cards=[gpu(f"{name}-a"), gpu(f"{name}-b")]) for name in "xy"]
    names = ["x1", "x2", "y1", "y2"]
    for name in names:
        create(ada, name, gpus=1, cpus=1, machine=name[0], duration="1h")
    agents[1].finds("y2", quiet_minutes=120)
    stage.reach("2:00")
    create(bob, "first", gpus=1, cpus=1)
    assert [name for name in names if get_environment(ada, name)["stops_at"]] == ["y2"]
    create(bob, "second", gpus=1, cpus=1)
    assert len([name for name in names if get_environment(ada, name)["stops_at"]]) == 2


def test_a_preemption_is_cancelled_when_the_resources_are_no_longer_needed(stage, agent, ada, bob):
    create(ada, "old", cpus=4, duration="1h")
    stage.reach("2:00")
    create(bob, "new", cpus=4)
    assert ok(bob.delete("/environments/new"))["state"] == "deleting"
    stage.reach("3:00")
    refused(bob.get("/environments/new"), "not_found")
    assert get_environment(ada, "old")["state"] == "running"
    assert notifications(ada) == ["stop-coming", "stop-withdrawn"]
    assert ok(bob.get("/machines"))["items"][0]["free_disk_bytes"] == 90 * 1024**3


def test_resources_freed_elsewhere_spare_the_borrower(stage, agent, ada, bob):
    stage.machine("m2")
    create(ada, "old", cpus=4, duration="1h", machine="m1")
    create(ada, "other", cpus=4, machine="m2")
    stage.reach("2:00")
    assert create(bob, "new", cpus=4)["machine"] == "m1"
    ada.post("/environments/other/stop")
    stage.reach("2:01")
    new = get_environment(bob, "new")
    assert (new["state"], new["machine"], get_environment(ada, "old")["stops_at"]) == (
        "running",
        "m2",
        None,
    )


def test_the_grace_period_begins_early_enough_for_a_reservation_to_start_on_time(
    stage, agent, ada, bob
):
    create(ada, "old", cpus=4, duration="1h")
    reserve(bob, "class", "9:00", "12:00", cpus=4, new_environment="lesson")
    stage.reach("8:43")
    assert get_environment(ada, "old")["stops_at"] is None
    stage.reach("8:44")
    assert get_environment(ada, "old")["stops_at"] == timestamp("8:59")
    stage.reach("8:59")
    assert (get_environment(ada, "old")["state"], get_environment(bob, "lesson")["state"]) == (
        "stopped",
        "running",
    )


def test_a_guarantee_is_kept_to_its_last_second_before_a_reservation(stage, agent, ada, bob):
    create(ada, "old", cpus=4, duration="9h")
    reserve(bob, "class", "9:00", "12:00", cpus=4, new_environment="lesson")
    stage.reach("8:44")
    stage.reach("8:59")
    assert (get_environment(ada, "old")["state"], get_environment(bob, "lesson")["state"]) == (
        "running",
        "waiting",
    )
    stage.reach("9:00")
    assert (get_environment(ada, "old")["state"], get_environment(bob, "lesson")["state"]) == (
        "stopped",
        "running",
    )


def test_a_reservation_cannot_shorten_a_borrowers_grace_period(stage, agent, ada, bob):
    create(ada, "old", cpus=4, duration="1h")
    stage.reach("2:00")
    earliest = refused(book(bob, "soon", "2:05", "4:00"), "no_room")["earliest_start"]
    stage.reach("2:01")
    ok(bob.post("/reservations", json={"name": "soon", "start": earliest, "duration": "1h"}))


def test_a_portal_that_was_down_still_gives_the_whole_grace_period(stage, agent, ada, bob):
    create(ada, "old", cpus=4, duration="1h")
    reserve(bob, "class", "9:00", "12:00", cpus=4, new_environment="lesson")
    stage.reach("9:05")
    assert (
        get_environment(ada, "old")["stops_at"]
        == get_environment(bob, "lesson")["expected_start"]
        == timestamp("9:20")
    )


def test_whoever_takes_a_short_gap_is_told_its_end_at_once(stage, agent, ada, bob):
    reserve(bob, "class", "0:05", "3:00", cpus=4)
    assert create(ada, "quick")["stops_at"] == timestamp("0:05")


def test_an_idle_environment_is_warned_and_borrowed_and_not_stopped(stage, agent, ada, bob):
    create(ada, "forgotten", cpus=4, duration="7d")
    agent.finds("forgotten", quiet_minutes=119)
    stage.reach("2:00")
    assert notifications(ada) == []
    agent.finds("forgotten", quiet_minutes=120)
    stage.reach("2:01")
    stage.reach("2:15")
    assert (notifications(ada), get_environment(ada, "forgotten")["borrowed"]) == (["idle"], False)
    stage.reach("2:16")
    stage.reach("5 0:00")
    forgotten = get_environment(ada, "forgotten")
    assert (forgotten["state"], forgotten["borrowed"], notifications(ada)) == (
        "running",
        True,
        ["idle"],
    )
    assert "since it was idle" in forgotten["guarantee"]

    agent.finds("forgotten", 0, was_active=True)
    stage.settle()
    assert get_environment(ada, "forgotten")["guaranteed_until"] == timestamp("7 0:00")


def test_use_or_an_extension_after_the_warning_keeps_the_guarantee(stage, agent, ada):
    for name in ("used", "extended"):
        create(ada, name)
        agent.finds(name, quiet_minutes=120)
    stage.reach("2:00")
    agent.finds("used", 0, was_active=True)
    ada.post("/environments/extended/extend")
    stage.reach("2:10")
    stage.reach("3:00")
    assert [get_environment(ada, name)["borrowed"] for name in ("used", "extended")] == [
        False,
        False,
    ]


def test_missing_figures_and_a_silent_machine_are_not_idleness(stage, agent, ada):
    create(ada, "train")
    agent.finds("train", quiet_minutes=120)
    stage.reach("2:00")
    agent.is_silent = True
    stage.reach("3:00")
    assert not get_environment(ada, "train")["borrowed"]
    agent.is_silent, agent.insides = False, {}
    stage.reach("23:30")
    assert get_environment(ada, "train")["guaranteed_until"] == timestamp("1 23:30")


def test_a_guarantee_that_ends_soon_still_holds_its_resources(stage, agent, ada, bob):
    create(ada, "short", cpus=4, duration="5m")
    assert refused(ask(bob, "x"), "no_room")["earliest_start"] == timestamp("0:18")


def test_a_warning_knows_that_the_reservation_in_its_way_is_gone(stage, agent, ada, bob):
    create(ada, "train", cpus=4, duration="2h")
    reserve(bob, "next", "9:00", "12:00")
    ok(ada.post("/environments/train/extend"))
    ok(bob.delete("/reservations/next"))
    stage.reach("8:10")
    assert "To extend it" in notifications(ada, "guarantee-ending")[0]
