"""Reserving resources for outside use, previewing maintenance, and retiring a machine."""

import pytest

from backend.services.control import control_loop
from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    get_reservation,
    gpu,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.stage import GIB, timestamp

pytestmark = pytest.mark.portal


def change(stage, name="m1", **fields):
    return stage.admin.patch(f"/machines/{name}", json=fields)


def retire(stage, **fields):
    return stage.admin.post("/machines/m1/retire", json=fields)


def names(stage):
    return [machine["name"] for machine in ok(stage.admin.get("/machines"))["items"]]


def arrive(agent):
    """Report that the disk copies which this machine should fetch are complete."""
    copies = [copy["disk_id"] for copy in agent.orders()["copies"]]
    ok(agent.report(disks=copies))
    return copies


@pytest.fixture
def stopped(stage, ada, agent):
    """The disk id of ada's stopped environment `thesis`, which asked for m1 by name."""
    create(ada, "thesis", machine="m1")
    stage.settle()
    disk = agent.start_of("thesis")["disk_id"]
    ok(ada.post("/environments/thesis/stop"))
    stage.settle()
    return disk


def test_resources_reserved_by_an_admin_are_not_given_out_and_running_work_continues(
    stage, ada, bob
):
    stage.machine(cards=[gpu("GPU-a"), gpu("GPU-b")])
    [taken] = create(ada, "train", gpus=1, cpus=2)["cards"]
    stage.settle()
    both = " gpu-a, GPU-b"
    held = ok(change(stage, held_cpus="1,5", held_memory="2 gb", held_cards=both))
    assert (held["cpus"], held["memory_bytes"], held["gpus"]) == (2.5, 6 * GIB, 0)
    stage.reach("0:30")
    assert get_environment(ada, "train")["cards"] == [taken]
    refused(ask(bob, "x", cpus=1), "no_room")
    refused(ask(bob, "x", cpus=0.5, gpus=1), "never_fits")
    back = ok(change(stage, held_cpus=0, held_cards=[]))
    assert (back["cpus"], back["free_gpus"], back["held_memory_bytes"]) == (4, 1, 2 * GIB)


def test_a_reservation_moves_when_an_admin_reserves_its_resources(stage, ada, agent):
    reserve(ada, "talk", "9:00", "10:00", cpus=4)
    stage.machine("m2")
    ok(change(stage, held_cpus=1))
    assert get_reservation(ada, "talk")["machine"] == "m2"


@pytest.mark.parametrize("fields", [{"held_cpus": 5}, {"held_memory": "9G"}, {"held_cards": "x"}])
def test_an_admin_cannot_reserve_more_than_the_machine_has(stage, agent, fields):
    assert refused(change(stage, **fields), "invalid")["field"] in fields


def test_a_gpu_that_was_taken_out_can_be_forgotten(stage):
    agent = stage.machine(cards=[gpu("GPU-a"), gpu("GPU-b")])
    agent.cards.pop()
    stage.settle()
    assert len(ok(change(stage))["warnings"]) == 1
    ok(change(stage, forget_missing_cards=True))
    stage.settle()
    machine = ok(stage.admin.get("/machines/m1"))
    assert (machine["gpus"], machine["warnings"]) == (1, [])


def test_a_preview_names_all_who_are_affected_and_changes_nothing(stage, ada, bob, agent):
    create(ada, "long", duration="2d")
    create(bob, "short", duration="1h")
    reserve(ada, "tied", "9:00", "10:00", machine="m1")
    reserve(bob, "free", "9:00", "10:00")
    reserve(bob, "later", "1 9:00", "1 10:00")
    stage.machine("m2")
    stage.settle()
    before, span = stage.dump(), {"machine": "m1", "start": timestamp("8:00"), "duration": "4h"}
    affected = ok(stage.admin.post("/maintenance/preview", json=span))["affected"]
    assert {entry["name"]: entry["is_promised"] for entry in affected} == {
        **{"tied": True, "long": True},
        **{"free": False, "short": False},
    }
    assert stage.dump() == before


def test_an_empty_machine_is_retired_at_once_and_its_name_can_join_again(stage, agent):
    ok(change(stage, labels="old", held_cpus=1))
    assert ok(retire(stage))["retired"]
    assert (names(stage), agent.report().status_code) == ([], 401)
    refused(change(stage), "not_found")
    stage.machine(cpus=16)
    again = ok(stage.admin.get("/machines/m1"))
    assert (again["free_cpus"], again["labels"], again["drained"]) == (16, [], None)


def test_reserved_and_retired_resources_no_longer_count_as_offered(stage, agent):
    stage.reach("1:00")
    ok(change(stage, held_cpus=3))
    stage.reach("1:00", "2:00")
    ok(retire(stage))
    stage.agents.clear()
    stage.reach("9:00")
    report = ok(stage.admin.get("/usage", params={"by": "machine", "duration": "1d"}))
    assert report["total"]["cpu_hours"]["offered"] == 4 + 1


def test_a_disk_is_deleted_only_once_its_copy_is_whole_and_starts_from_there(
    stage, ada, agent, stopped
):
    assert ok(retire(stage))["disks"] == ["ada/thesis"]
    stage.reach("0:01")
    other = stage.machine("m2")
    stage.reach("0:02", "0:03")
    assert [shipment["disk_id"] for shipment in agent.orders()["shipments"]] == [stopped]
    assert (agent.orders()["disks_to_delete"], get_environment(ada, "thesis")["machine"]) == (
        [],
        "m1",
    )

    [copy] = arrive(other)
    control_loop.tick(stage.lab)
    assert (agent.orders()["disks_to_delete"], get_environment(ada, "thesis")["machine"]) == (
        [stopped],
        "m2",
    )
    agent.obey()
    stage.agents.remove(agent)
    stage.settle()
    assert (names(stage), notifications(ada)) == (["m2"], ["moved"])
    ok(ada.post("/environments/thesis/start"))
    start = other.start_of("thesis")
    assert (start["disk_id"], start["disk_is_new"]) == (copy, False)
    # Nor does a start that fails there cost the disk.
    other.saw(start, "failed")
    assert other.orders()["disks_to_delete"] == []


def test_retiring_stops_nothing_and_can_be_cancelled(stage, ada, agent, stopped):
    create(ada, "train")
    other = stage.machine("m2")
    stage.settle()
    assert ok(retire(stage))["running"] == ["ada/train"]
    ok(retire(stage))
    stage.reach("3 0:00")
    assert (get_environment(ada, "train")["state"], len(notifications(ada, "retiring"))) == (
        "running",
        1,
    )
    assert len(other.orders()["copies"]) == 1
    assert not ok(change(stage, drained=False))["retiring"]
    stage.settle()
    assert (other.orders()["copies"], agent.orders()["disks_to_delete"]) == ([], [])


def test_a_disk_goes_where_its_environment_can_run(stage, ada):
    stage.machine(cards=[gpu("GPU-a")])
    create(ada, "train", gpus=1)
    stage.settle()
    ok(ada.post("/environments/train/stop"))
    stage.machine("arm", cards=[gpu("GPU-c")], architecture="aarch64", disk_bytes=900 * GIB)
    stage.machine("roomy", disk_bytes=900 * GIB)
    suitable = stage.machine("suitable", cards=[gpu("GPU-b")])
    ok(retire(stage))
    stage.reach("0:01", "0:02")
    assert len(suitable.orders()["copies"]) == 1


def test_disks_are_given_up_only_by_choice_and_on_a_silent_machine(stage, ada, agent, stopped):
    create(ada, "train")
    reserve(ada, "talk", "9:00", "10:00", machine="m1")
    other = stage.machine("m2")
    stage.settle()
    refused(retire(stage, give_up_disks=True), "still_there")
    ok(retire(stage))
    stage.settle()
    agent.is_silent = True
    stage.reach("1:00")
    assert not ok(retire(stage))["retired"]

    arrive(other)
    assert ok(retire(stage, give_up_disks=True))["retired"]
    assert [(x["name"], x["machine"]) for x in ok(ada.get("/environments"))["items"]] == [
        ("thesis", "m2")
    ]
    assert 'Environment "train" is deleted with the files' in notifications(ada, "deleted")[0]
    assert ok(ada.get("/reservations"))["items"] == []
    assert 'Given up: "ada/train".' in stage.audit(text="Given up")[0]["detail"]
