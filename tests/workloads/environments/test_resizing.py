"""How the portal handles a resize. Real limits are in test_moves_on_lab.py."""

import pytest

from tests.support.portal.api import (
    create,
    get_environment,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
    set_quota,
)
from tests.support.portal.stage import GIB, submit, timestamp

pytestmark = pytest.mark.portal


@pytest.fixture
def m1(stage, ada):
    machine = stage.machine("m1", cards=[gpu("A")], vms={"accelerator": "kvm"})
    stage.reach("8:00")
    create(ada, "x", cpus=2, memory="4G", duration="2h")
    stage.settle()
    return machine


def resize(person, name="x", **fields):
    return person.post(f"/environments/{name}/resize", json=fields)


def free(stage):
    machine = ok(stage.admin.get("/machines"))["items"][0]
    return machine["free_cpus"], machine["free_memory_bytes"] // GIB


def has(machine, cpus, gib):
    seen = {"id": machine.start_of("x")["id"], "observed": "running"}
    machine.report(starts=[seen | {"size": [cpus * 1000, gib * GIB]}]).raise_for_status()


def test_growth_is_leased_at_once_and_shrinking_frees_resources_after_the_report(stage, m1, ada):
    before = m1.start_of("x")["id"]
    assert ok(resize(ada, cpus=3, memory="2G"))["resizing"]
    assert (m1.start_of("x")["id"], m1.start_of("x")["spec"]["cpu_millis"]) == (before, 3000)
    has(m1, 2, 4)
    assert free(stage) == (1, 4)
    has(m1, 3, 2)
    assert (free(stage), get_environment(ada, "x")["resizing"]) == ((1, 6), False)


def test_an_environment_never_grows_into_anothers_resources_or_beyond_its_quota(
    stage, m1, ada, bob
):
    reserve(bob, "r", "9:00", "10:00", cpus=1)
    refused(resize(ada, cpus=4, restart=True), "no_room")
    create(bob, "borrower", memory="3G", duration="1m")
    stage.reach("8:05")
    assert "a borrowed environment" in refused(resize(ada, memory="6G"), "no_room")["detail"]
    set_quota(stage, memory="4G")
    assert "your quota is 4G" in refused(resize(ada, memory="5G"), "needs_restart")["detail"]
    assert (get_environment(ada, "x")["cpus"], get_environment(ada, "x")["memory_bytes"]) == (
        2,
        4 * GIB,
    )
    ok(resize(ada, cpus=1))


def test_an_environment_in_a_reservation_can_grow_to_the_reserved_size(stage, agent, ada):
    reserve(ada, "r", "0:00", "12:00", cpus=3, memory="2G")
    assert create(ada, "x", cpus=1)["reservation"] == "r"
    stage.settle()
    assert ok(resize(ada, cpus=3))["state"] == "running"
    problem = refused(resize(ada, memory="4.5G", cpus=1), "needs_restart")
    assert "its reservation does not have" in problem["detail"]


def test_a_resize_that_needs_a_restart_says_so_and_keeps_the_remaining_time(stage, m1, ada):
    create(ada, "vm", kind="vm")
    m1.insides["x"] = {"usage": {"memory_bytes": 3 * GIB}}
    stage.reach("8:30")
    for name, fields, why in (
        ("x", {"gpus": 1}, "its GPUs would change"),
        ("x", {"memory": "2G"}, "its programs use 3G"),
        ("vm", {"cpus": 2}, "it is a VM"),
    ):
        assert why in refused(resize(ada, name, **fields), "needs_restart")["detail"]
    disk = m1.start_of("x")["disk_id"]
    assert ok(resize(ada, gpus=1, restart=True))["state"] == "stopping"
    m1.obey()
    assert get_environment(ada, "x")["state"] == "starting"
    assert (m1.start_of("x")["disk_id"], m1.start_of("x")["cards"]) == (disk, ["A"])
    assert get_environment(ada, "x")["guaranteed_until"] == timestamp("10:00").replace(
        "+00:00", "Z"
    )


def test_an_environment_that_needs_a_larger_machine_moves(stage, m1, ada):
    refused(resize(ada, cpus=8, restart=True), "never_fits")
    stage.machine("large", cpus=8)
    assert 'with a move to "large"' in refused(resize(ada, cpus=8), "needs_restart")["detail"]
    ok(resize(ada, cpus=8, restart=True))
    stage.settle()
    assert [get_environment(ada, "x")[key] for key in ("state", "machine", "cpus")] == [
        "running",
        "large",
        8,
    ]


def test_an_environment_keeps_its_old_size_if_the_resources_are_taken_while_it_stops(
    stage, m1, ada, bob
):
    ok(resize(ada, gpus=1, restart=True))
    create(bob, "quick", gpus=1, cpus=1, memory="1G")
    stage.settle()
    assert (get_environment(ada, "x")["state"], get_environment(ada, "x")["gpus"]) == ("running", 0)
    assert "starts again at its old size" in notifications(ada, "failed")[0]


def test_a_stop_calls_the_restart_off_and_a_stopped_one_only_changes_its_spec(stage, m1, ada):
    ok(resize(ada, gpus=1, restart=True))
    refused(resize(ada, cpus=1), "busy")
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    assert (get_environment(ada, "x")["state"], get_environment(ada, "x")["gpus"]) == ("stopped", 0)
    refused(resize(ada, memory="1T"), "never_fits")
    assert ok(resize(ada, cpus=4))["state"] == "stopped"
    assert ok(ada.post("/environments/x/start"))["cpus"] == 4


def test_the_form_asks_before_a_restart(stage, m1, ada):
    browser, path = stage.browser("ada"), "/environments/x/resize"
    assert "Restart it" not in browser.get(path).raise_for_status().text
    assert "Restart it with this size" in submit(browser, path, cpus="", gpus="1").text
    assert get_environment(ada, "x")["state"] == "running"
    submit(browser, path, gpus="1", restart="true", leave_scratch="true")
    stage.settle()
    assert (get_environment(ada, "x")["gpus"], get_environment(ada, "x")["move_scratch"]) == (
        1,
        False,
    )
