"""The scheduler counts the real space that running disks take, and passes machines' alarms on."""

import pytest

from backend.services.control import control_loop
from backend.services.workloads.trash import purge
from tests.support.portal.api import (
    ask,
    create,
    get_environment,
    get_reservation,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.stage import GIB, timestamp

pytestmark = pytest.mark.portal

SMALL = {"cpus": 0.1, "memory": "64M"}


def has_free(agent, gib, **said):
    """Set the free disk space for this report and all later ones."""
    heartbeat = type(agent).heartbeat
    agent.heartbeat = lambda: heartbeat(agent) | {"free_disk_bytes": int(gib * GIB)}
    ok(agent.report(**said))


def stopped(stage, agent, person, name, stored_gib=0, **spec):
    create(person, name, **SMALL, **spec)
    stage.settle()
    disk = agent.start_of(name)["disk_id"]
    ok(person.post(f"/environments/{name}/stop"))
    stage.settle()
    ok(agent.report(disks=[disk], stored_mib=[int(stored_gib * 1024)]))
    return disk


def test_starts_that_are_under_way_hold_their_space(agent, ada):
    has_free(agent, 15)
    create(ada, "first", disk="10G", **SMALL)
    refusal = refused(ask(ada, "second", disk="10G", **SMALL), "no_room")
    assert refusal["detail"].startswith(
        'No machine has capacity for 10G of disk space now: machine "m1" has 5G of disk free.'
    )
    assert "A disk of 5G would fit now." in refusal["detail"]


def test_a_default_disk_shrinks_and_says_so_unless_another_machine_has_space(stage, agent, ada):
    has_free(agent, 15)
    made = [create(ada, f"e{number}", **SMALL) for number in range(12)]
    sizes = [environment["disk_bytes"] / GIB for environment in made]
    assert sizes == [3, 3, 2, 1, 1, 1, 1, 0.5, 0.5, 0.5, 0.5, 0.5]
    assert '3G and not the usual 10G, because "m1" has little' in made[0]["notices"][0]["text"]
    stage.machine("m2", cpus=64)
    elsewhere = create(ada, "whole", **SMALL)
    assert (elsewhere["machine"], elsewhere["disk_bytes"]) == ("m2", 10 * GIB)
    assert elsewhere["notices"] == []


def test_a_stopped_disk_needs_only_what_it_has_given_back(stage, agent, ada):
    stopped(stage, agent, ada, "train", stored_gib=15, disk="20G")
    has_free(agent, 4)
    assert "5G of disk space" in refused(ada.post("/environments/train/start"), "no_room")["detail"]
    assert ok(ada.post("/environments/train/start", json={"queue": True}))["state"] == "waiting"
    has_free(agent, 5)
    stage.settle()
    assert get_environment(ada, "train")["state"] == "running"


def test_the_machines_space_reserve_does_not_keep_a_disk_from_its_own_space(stage, ada):
    agent = stage.machine(hold_back=0.1)
    stopped(stage, agent, ada, "train", disk="20G")
    has_free(agent, 18.5)
    refused(ask(ada, "new", disk="20G"), "no_room")
    ok(ada.post("/environments/train/start"))


def test_a_disk_moves_when_its_machine_lacks_the_space_to_start_it(stage, agent, ada):
    stopped(stage, agent, ada, "train", disk="20G")
    has_free(agent, 4)
    stage.machine("m2")
    assert ok(ada.post("/environments/train/start"))["machine"] == "m2"


def test_a_disk_of_the_default_size_starts_with_less_and_keeps_its_size(stage, agent, ada):
    stopped(stage, agent, ada, "train")
    has_free(agent, 0.25)
    refused(ada.post("/environments/train/start"), "no_room")
    has_free(agent, 1)
    assert ok(ada.post("/environments/train/start"))["disk_bytes"] == 10 * GIB


def test_a_reservation_starts_its_environment_on_a_drive_that_has_filled(stage, agent, ada):
    stopped(stage, agent, ada, "train", disk="20G")
    reserve(ada, "night", "5:00", "7:00", environment="train", cpus=1)
    stage.advance(hours=5)
    has_free(agent, 2)
    control_loop.tick(stage.lab)
    assert agent.start_of("train")["is_booked"]


def test_a_reservation_follows_the_smaller_disk_that_its_environment_got(stage, agent, ada):
    reserve(ada, "class", "5:00", "7:00", new_environment="train", weeks=2)
    has_free(agent, 8)
    stage.reach("5:00")
    assert (
        get_environment(ada, "train")["disk_bytes"]
        == get_reservation(ada, "class")["disk_bytes"]
        == 2 * GIB
    )
    ok(ada.patch("/reservations/class", json={"end": "8:00"}))


@pytest.fixture
def trash(stage, agent, ada):
    """Three disks of 5G each, on a drive that is otherwise full."""
    for name in ("oldest", "middle", "newest"):
        stopped(stage, agent, ada, name, stored_gib=5, disk="10G")
        ok(ada.delete(f"/environments/{name}"))
        stage.advance(seconds=1)
    has_free(agent, 4)
    return lambda: [entry["name"] for entry in ok(ada.get("/trash"))["items"]]


@pytest.mark.heavy
def test_the_trash_counts_as_free_and_only_what_is_needed_is_purged(stage, agent, ada, trash):
    create(ada, "needy", disk="8G")
    control_loop.tick(stage.lab)
    assert len(trash()) == 3
    ok(agent.report(surroundings={"drive": {"lacking_bytes": 16 * GIB}}))
    control_loop.tick(stage.lab)
    assert len(trash()) == 3
    for _ in range(3):
        ok(agent.report(surroundings={"drive": {"lacking_bytes": 4 * GIB}}))
        control_loop.tick(stage.lab)
    assert trash() == ["newest", "middle"]


@pytest.mark.heavy
def test_the_trash_gives_way_to_an_image_that_is_being_fetched(stage, agent, ada, trash):
    create(ada, "needy", disk="1G")
    stage.advance(seconds=11)
    has_free(agent, 2)
    control_loop.tick(stage.lab)
    assert trash() == ["newest", "middle"]


def test_a_machine_keeps_a_limited_number_of_disks_in_its_trash(stage, trash, monkeypatch):
    monkeypatch.setattr(purge, "MOST_ON_A_MACHINE", 1)
    control_loop.tick(stage.lab)
    assert trash() == ["newest"]


def test_an_alarm_reaches_the_owner_and_the_admins_once_and_nobody_else(stage, agent, ada, bob):
    create(ada, "train")
    alarm = {"start_id": agent.start_of("train")["id"], "topic": "paused", "at": timestamp("0:00")}
    alarm |= {"subject": "is paused", "text": "It is paused.", "for_admins": "Free /srv."}
    ok(stage.machine("m2").report(alarms=[alarm]))
    assert notifications(ada) == []
    for _ in range(2):
        ok(agent.report(alarms=[alarm]))
    assert notifications(ada, "paused") == ['Environment "train": It is paused.']
    assert notifications(stage.admin, "paused") == [
        'Environment "ada/train" on "m1": It is paused. Free /srv.'
    ]
    assert notifications(bob) == []
