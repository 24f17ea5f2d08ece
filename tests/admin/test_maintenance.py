"""Steps on a machine list whom they affect and ask first, and maintenance can be undone."""

import pytest

from tests.support.fixtures.cli import Input
from tests.support.portal.api import (
    create,
    get_environment,
    get_reservation,
    gpu,
    notifications,
    ok,
    reserve,
)
from tests.support.portal.html_forms import form_with
from tests.support.portal.stage import timestamp

pytestmark = pytest.mark.portal


def close(stage, start, end):
    times = {"start": timestamp(start), "end": timestamp(end)}
    return ok(stage.admin.post("/maintenance", json={"machine": "m1", "force": True, **times}))


def cancel(stage, maintenance):
    """Return for each name whether it has got everything back."""
    restored = ok(stage.admin.post(f"/maintenance/{maintenance['id']}/cancel"))["restored"]
    return {entry["name"]: entry["is_restored"] for entry in restored}


def calendar_of(person):
    return {
        reservation["name"]: [
            (time["start"], time["end"], time["machine"], time["cards"], reservation["environment"])
            for time in reservation["times"]
        ]
        for reservation in ok(person.get("/reservations"))["items"]
    }


def test_cancelling_maintenance_gives_back_all_that_it_took(stage, ada, bob):
    stage.machine(cpus=8, cards=[gpu("GPU-a"), gpu("GPU-b")])
    create(ada, "job", duration="2d")
    create(ada, "renews")
    reserve(bob, "moves", "9:00", "12:00", weeks=2)
    reserve(bob, "cut", "7:00", "10:00", gpus=1, cpus=1)
    reserve(bob, "late", "11:00", "15:00", machine="m1")
    reserve(bob, "lost", "10:00", "11:00", machine="m1", new_environment="lesson")
    reserve(bob, "weekly", "10:00", "11:00", machine="m1", weeks=3)
    stage.machine("m2")
    stage.settle()
    before = calendar_of(bob)

    maintenance = close(stage, "9:00", "12:00")
    assert all(calendar_of(bob).get(name) != times for name, times in before.items())
    stage.reach("1:00")
    ok(stage.admin.delete(f"/maintenance/{maintenance['id']}"))

    assert calendar_of(bob) == before
    ends = [get_environment(ada, name)["guaranteed_until"] for name in ("job", "renews")]
    assert ends == [timestamp("2 0:00"), timestamp("1 0:00")]
    assert len(notifications(bob, "maintenance-cancelled")) == 5
    for name in ("moves", "cut", "late", "weekly"):
        ok(bob.delete(f"/reservations/{name}"))
    stage.reach("9:59", "10:00")
    assert (get_environment(bob, "lesson")["state"], get_environment(ada, "job")["state"]) == (
        "running",
        "running",
    )


def test_a_reservation_in_use_gets_its_end_back_with_what_runs_in_it(stage, agent, ada):
    reserve(ada, "class", "0:00", "12:00", cpus=4)
    create(ada, "job", cpus=4, duration="1h")
    stage.settle()
    maintenance = close(stage, "6:00", "20:00")
    stage.reach("5:50")
    assert get_environment(ada, "job")["stops_at"]
    assert cancel(stage, maintenance) == {"class": True, "job": True}
    job = get_environment(ada, "job")
    assert (job["guaranteed_until"], job["stops_at"]) == (timestamp("12:00"), None)
    assert get_reservation(ada, "class")["end"] == timestamp("12:00")


def test_ending_maintenance_early_gives_back_the_rest_and_starts_nothing(stage, agent, ada):
    create(ada, "job", duration="2d")
    reserve(ada, "class", "9:00", "12:00")
    stage.settle()
    maintenance = close(stage, "8:00", "20:00")
    stage.reach("7:40", "8:00", "10:00")
    assert cancel(stage, maintenance) == {"class": True, "job": False}
    times = get_reservation(ada, "class")
    assert (times["start"], times["end"]) == (timestamp("10:00"), timestamp("12:00"))
    assert get_environment(ada, "job")["state"] == "stopped"


def test_time_that_someone_else_has_booked_since_is_not_taken_back(stage, agent, ada, bob):
    create(ada, "job", cpus=2, duration="20h")
    reserve(ada, "class", "7:00", "14:00", cpus=2)
    stage.settle()
    maintenance = close(stage, "10:00", "12:00")
    reserve(bob, "since", "12:00", "14:00", cpus=4)
    before = calendar_of(ada), calendar_of(bob)
    assert cancel(stage, maintenance) == {"class": False, "job": False}
    assert (calendar_of(ada), calendar_of(bob)) == before
    assert get_environment(ada, "job")["guaranteed_until"] == timestamp("12:00")
    assert (
        "cannot get Tue 1 Jan 2030, 07:00 to 14:00"
        in notifications(ada, "maintenance-cancelled")[0]
    )


def test_what_the_owner_has_done_since_is_not_undone(stage, agent, ada):
    for name in ("cancelled", "changed"):
        reserve(ada, name, "7:00", "11:00")
    reserve(ada, "again", "10:00", "11:00")
    maintenance = close(stage, "10:00", "12:00")
    stage.reach("1:00")
    ok(ada.delete("/reservations/cancelled"))
    ok(ada.patch("/reservations/changed", json={"end": "9:00"}))
    reserve(ada, "again", "13:00", "14:00")
    before = calendar_of(ada)
    assert cancel(stage, maintenance) == {"cancelled": False, "changed": False, "again": False}
    assert calendar_of(ada) == before


def test_the_page_asks_again_if_more_would_be_lost_than_it_listed(stage, agent, ada, bob):
    reserve(ada, "class", "9:00", "10:00")
    browser = stage.browser("admin")
    form = form_with(browser.get("/admin/machines/m1"), "See who is affected")
    asking = form.press(browser, start="8:00", end="12:00")
    reserve(bob, "talk", "9:00", "10:00")
    asking = form_with(asking, "Plan it, and break 1 guarantee").press(browser)
    assert ("bob/talk" in asking.text, ok(ada.get("/maintenance"))["items"]) == (True, [])

    form_with(asking, "Plan it, and break 2 guarantees").press(browser)
    assert calendar_of(bob) == {}
    undone = form_with(browser.get("/admin/machines/m1"), "Cancel the maintenance").press(browser)
    assert undone.text.count("09:00 to 10:00 UTC again") == 2


def test_the_page_lists_whom_draining_affects_before_it_drains(stage, agent, ada):
    reserve(ada, "class", "9:00", "10:00")
    browser = stage.browser("admin")
    form, before = form_with(browser.get("/admin/machines/m1"), "Drain m1"), stage.dump()
    asking = form.press(browser, reason="A fan")
    assert ("It cannot move" in asking.text, stage.dump() == before) == (True, True)
    form_with(asking, "Drain it").press(browser)
    assert ok(ada.get("/machines/m1"))["drained"] == "A fan"


@pytest.fixture
def dead_machine(stage, run, ada, bob):
    create(ada, "thesis", disk="20G")
    create(bob, "old")
    reserve(bob, "talk", "9:00", "10:00")
    stage.settle()
    ok(bob.delete("/environments/old"))
    stage.settle()
    stage.agents[0].is_silent = True
    stage.reach("1:00")


def test_the_page_lists_whose_disks_go_before_it_gives_them_up(stage, ada, dead_machine):
    browser = stage.browser("admin")
    form, before = form_with(browser.get("/admin/machines/m1"), "Retire m1"), stage.dump()
    asking = form.press(browser, give_up_disks="true")
    listed = asking.text.partition("Who is affected")[2]
    for text in ("ada/thesis", "its disk of 20G", "bob/old", "in the trash", "bob/talk"):
        assert text in listed
    assert stage.dump() == before
    form_with(asking, "Give up the disks and retire the machine").press(browser)
    assert ok(ada.get("/environments"))["items"] == ok(ada.get("/machines"))["items"] == []


@pytest.fixture
def at_a_terminal(monkeypatch):
    monkeypatch.setattr(Input, "isatty", lambda _: True)


def test_a_script_gives_up_disks_only_with_yes(stage, ada, run, dead_machine):
    before = stage.dump()
    said = run("admin retire m1 --give-up-disks", stage.admin, status=1)
    assert ("ada/thesis" in said, "Add --yes" in said, stage.dump() == before) == (True, True, True)
    assert 'Machine "m1" is retired' in run("admin retire m1 --give-up-disks --yes", stage.admin)


@pytest.mark.parametrize(
    "line",
    [
        "retire m1 --give-up-disks",
        "drain m1",
        "plan-maintenance m1 --start 8:00 --end 12:00 --force",
    ],
)
def test_at_a_terminal_the_command_lists_and_asks(stage, run, dead_machine, at_a_terminal, line):
    before = stage.dump()
    said = run(f"admin {line}", stage.admin, status=1, stdin="n\n")
    assert ("ada/thesis" in said, "bob/talk" in said, "[y/N]" in said) == (True, True, True)
    assert stage.dump() == before
    run(f"admin {line}", stage.admin, stdin="y\n")
    assert stage.dump() != before


def test_a_script_plans_maintenance_as_before_and_is_told_how_to_undo_it(stage, ada, run):
    reserve(ada, "class", "9:00", "10:00")
    said = run("admin plan-maintenance m1 --start 8:00 --end 12:00 --force", stage.admin)
    assert "ada/class reservation It cannot move" in said
    undone = run(said.partition("To undo that: labyard ")[2], stage.admin)
    assert "ada/class: It is booked for Tue 1 Jan 2030, 09:00 to 10:00 UTC again" in undone
    assert "09:30 to 10:00" in run("reservations change class --start 9:30 --dry-run")
    assert get_reservation(ada, "class")["start"] == timestamp("9:00")
