"""By default, a member is guaranteed more than half of the lab for at most 7 days in any 14."""

import pytest

from tests.support.portal.api import (
    book,
    create,
    get_environment,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.stage import timestamp

pytestmark = pytest.mark.portal


@pytest.fixture(autouse=True)
def agent(stage):
    """The lab is 4 CPUs, 8G and one GPU."""
    return stage.machine(cards=[gpu("GPU-a")])


def guaranteed_until(person, name):
    return get_environment(person, name)["guaranteed_until"]


@pytest.mark.parametrize("spec", [{"cpus": 3}, {"memory": "5G"}, {"gpus": 1}], ids=str)
def test_more_than_half_of_any_resource_is_guaranteed_for_7_days(stage, ada, spec):
    create(ada, "big", duration="365d", **spec)
    assert guaranteed_until(ada, "big") == timestamp("7 0:00")
    stage.reach("0:00", "3 0:00")
    detail = refused(ada.post("/environments/big/extend"), "cannot_extend")["detail"]
    assert "more than 50% of the lab's" in detail
    assert "7d in any 14d" in detail


def test_half_of_the_lab_and_admins_have_no_time_limit(stage, ada):
    create(ada, "half", cpus=2, memory="4G", duration="365d")
    create(stage.admin, "gpu", cpus=1, gpus=1, duration="365d")
    assert (
        guaranteed_until(ada, "half")
        == guaranteed_until(stage.admin, "gpu")
        == timestamp("365 0:00")
    )
    assert ok(ada.get("/me/quota"))["items"] == []


def test_environments_runs_and_clusters_count_together(stage, ada):
    create(ada, "first", cpus=2, duration="30d")
    ok(ada.post("/runs", json={"command": ["true"], "cpus": 1, "duration": "30d"}))
    ok(ada.post("/clusters", json={"name": "c", "size": 2, "cpus": 0.5, "duration": "30d"}))
    found = {
        item["name"]: item["guaranteed_until"] for item in ok(ada.get("/environments"))["items"]
    }
    assert found.pop("first") == timestamp("30 0:00")
    assert list(found.values()) == [timestamp("7 0:00")] * 3


@pytest.mark.heavy
def test_the_only_gpu_runs_on_after_7_days_until_someone_else_needs_it(stage, ada, bob):
    create(ada, "train", gpus=1)
    stage.reach(*(f"{day} {hour}:00" for day in range(9) for hour in (0, 23)))
    found = get_environment(ada, "train")
    assert (found["state"], found["borrowed"]) == ("running", True)
    [warning] = notifications(ada, "lab-portion")
    assert "keep running on borrowed resources" in warning
    [limit] = ok(ada.get("/me/quota"))["items"]
    assert limit["in_words"] == "7d of 7d"

    assert create(bob, "his", gpus=1)["state"] == "waiting"
    stage.reach("8 23:00", "8 23:14")
    assert get_environment(ada, "train")["state"] == "running"
    stage.reach("8 23:16")
    assert (get_environment(ada, "train")["state"], get_environment(bob, "his")["state"]) == (
        "stopped",
        "running",
    )


@pytest.mark.heavy
def test_starting_again_or_anew_gains_nothing_until_a_week_has_passed(stage, ada):
    create(ada, "big", cpus=4, duration="6d")
    stage.reach("0:00", "6 0:00")
    ok(ada.post("/environments/big/stop"))
    stage.reach("6 0:00", "6 1:00")
    ok(ada.post("/environments/big/start"))
    assert guaranteed_until(ada, "big") == timestamp("7 1:00")
    stage.reach("6 1:00", "7 1:00")
    ok(ada.delete("/environments/big"))
    stage.reach("7 1:00", "8 0:00")
    assert create(ada, "other", cpus=4, duration="5d")["borrowed"]
    stage.reach("8 0:00", "14 2:00")
    ok(ada.post("/environments/other/extend", json={"duration": "7d"}))


def test_resizing_neither_passes_the_limit_nor_erases_what_was_used(stage, ada):
    create(ada, "long", cpus=1, duration="30d")
    stage.settle()
    assert "7d in any 14d" in ada.post("/environments/long/resize", json={"cpus": 3}).text
    assert get_environment(ada, "long")["cpus"] == 1
    ok(ada.delete("/environments/long"))
    stage.settle()

    create(ada, "big", cpus=4, duration="7d")
    stage.reach("0:00", "6 0:00")
    ok(ada.post("/environments/big/resize", json={"cpus": 1, "restart": True}))
    [agent] = stage.agents
    start = agent.start_of("big")
    seen = {"id": start["id"], "observed": "running", "size": [1000, start["spec"]["memory_bytes"]]}
    agent.report(starts=[seen], disks=[start["disk_id"]])
    stage.settle()
    create(ada, "again", cpus=3, duration="7d")
    assert guaranteed_until(ada, "again") == timestamp("7 0:00")


def test_reservations_count_together_whichever_is_booked_first(stage, ada):
    too_long = refused(book(ada, "long", "1 0:00", "9 0:00", cpus=4), "over_quota")
    assert "ask an admin" in too_long["detail"]
    assert "earliest_start" not in too_long
    refused(book(ada, "weekly", "1 0:00", "6 0:00", cpus=4, weeks=3), "over_quota")
    reserve(ada, "second", "10 0:00", "15 0:00", cpus=4)
    refused(book(ada, "before", "4 23:00", "9 23:00", cpus=4), "over_quota")
    after = refused(book(ada, "after", "15 1:00", "20 1:00", cpus=4), "over_quota")
    assert after["earliest_start"] == timestamp("22 0:00")
    reserve(ada, "later", "22 0:00", "27 0:00", cpus=4)
    reserve(ada, "class", "50 9:00", "50 17:00", cpus=4, weeks=12)


def test_a_long_request_in_the_queue_gets_a_planned_start(stage, ada, bob):
    create(bob, "his", gpus=1, duration="2d")
    waiting = create(ada, "hers", gpus=1, duration="30d", queue=True)
    assert waiting["expected_start"] == timestamp("2 0:00")


@pytest.mark.parametrize(
    ("limits", "end"),
    [
        ({"lab_percent": 100}, "90 0:00"),
        ({"lab_percent": "75%", "person": "ada"}, "90 0:00"),
        ({"lab_percent": 100, "person": "bob"}, "7 0:00"),
        ({"lab_percent": 100, "until": timestamp("20 0:00")}, "27 0:00"),
        ({"lab_percent_for": "10d"}, "10 0:00"),
        ({"cpus": 4}, "90 0:00"),
        ({"cpus": 4, "lab_percent": 25}, "7 0:00"),
        ({"longest": "30d"}, "30 0:00"),
        ({"gpus": 1, "disks": 5}, "7 0:00"),
    ],
    ids=str,
)
def test_an_admin_changes_or_lifts_the_default_with_a_quota(stage, ada, bob, limits, end):
    set_quota(stage, **limits)
    create(ada, "big", cpus=3, duration="90d")
    assert guaranteed_until(ada, "big") == timestamp(end)


def test_a_guarantee_from_before_the_limit_stays_and_its_past_is_not_counted(stage, ada):
    lifted = set_quota(stage, lab_percent=100)
    create(ada, "old", cpus=4, duration="22d")
    stage.reach("0:00", "20 0:00")
    ok(stage.admin.delete(f"/quotas/{lifted['id']}"))
    stage.settle()
    assert guaranteed_until(ada, "old") == timestamp("22 0:00")
    ok(ada.post("/environments/old/extend", json={"duration": "4d"}))


@pytest.mark.parametrize(
    ("limits", "field"),
    [
        ({"lab_percent": 0}, "lab_percent"),
        ({"lab_percent": 101}, "lab_percent"),
        ({"lab_percent": "half"}, "lab_percent"),
        ({"lab_percent": 80, "group": "vision"}, "group"),
    ],
)
def test_a_wrong_part_of_the_lab_is_refused_by_its_field(stage, limits, field):
    reply = stage.admin.post("/quotas", json=limits)
    assert (reply.status_code, reply.json()["field"]) == (422, field)
