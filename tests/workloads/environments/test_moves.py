"""What the portal decides when a disk must move to another machine."""

import pytest

from tests.support.portal.api import (
    create,
    get_environment,
    get_reservation,
    notifications,
    ok,
    refused,
    reserve,
)
from tests.support.portal.stage import GIB, at

pytestmark = pytest.mark.portal


@pytest.fixture
def old(stage):
    return stage.machine("old", cpu_flags=["avx2", "avx512f", "hypervisor"])


@pytest.fixture
def new(stage, old, ada):
    """A machine that joins after ada's environment `x` has run and stopped."""
    create(ada, "x", cpus=4)
    stage.settle()
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    return stage.machine("new", cpus=8, memory=16 * GIB, cpu_flags=["avx2"])


def start(person, **fields):
    return person.post("/environments/x/start", json=fields)


def fill(bob, machine, **fields):
    return create(bob, f"on-{machine}", cpus=4, machine=machine, duration="30d", **fields)


def test_an_environment_stays_while_it_fits_and_moves_when_its_machine_is_full(
    stage, old, new, ada, bob
):
    assert ok(start(ada, cpus=1))["machine"] == "old"
    assert old.orders()["shipments"] == []
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    fill(bob, "old")
    assert ok(start(ada))["placement"].startswith('It was moved from "old". ')

    [shipment], [copy], order = old.orders()["shipments"], new.orders()["copies"], new.start_of("x")
    assert (shipment["secret"], copy["disk_id"]) == (copy["secret"], order["disk_id"])
    assert not order["disk_is_new"]
    new.saw(order, "starting")
    assert (old.orders()["shipments"], old.orders()["disks_to_delete"]) == ([], [])
    new.saw(order, "running")
    assert old.orders()["disks_to_delete"] == [shipment["disk_id"]]
    [warning] = notifications(ada, "moved")
    assert "lacks avx512f. " in warning
    assert warning.endswith(get_environment(ada, "x")["notices"][0]["text"])


@pytest.mark.parametrize("ending", ["failed", "stopped"])
def test_a_move_whose_start_never_ran_leaves_the_disk_where_it_was(stage, old, new, ada, ending):
    asked = ok(start(ada, cpus=8))
    order = new.start_of("x")
    new.saw(order, ending)
    assert (asked["machine"], get_environment(ada, "x")["machine"]) == ("new", "old")
    assert (new.orders()["disks_to_delete"], old.orders()["disks_to_delete"]) == (
        [order["disk_id"]],
        [],
    )
    assert ok(start(ada, cpus=1))["placement"] == 'Its disk is on "old".'


def test_a_drained_machine_is_left_and_a_silent_one_is_waited_for(stage, old, new, ada):
    ok(stage.admin.patch("/machines/old", json={"drained": True}))
    old.is_silent = True
    stage.reach("8:30")
    assert "The machine with its disk" in refused(start(ada), "no_room")["detail"]
    ok(start(ada, queue=True))
    old.is_silent = False
    stage.settle()
    assert (get_environment(ada, "x")["state"], get_environment(ada, "x")["machine"]) == (
        "running",
        "new",
    )


def test_an_environment_moves_only_where_its_disk_fits_and_its_programs_can_run(
    stage, old, ada, bob
):
    create(ada, "x", cpus=4, disk="50G")
    stage.settle()
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    fill(bob, "old")
    stage.machine("arm", architecture="aarch64")
    stage.machine("tight", disk_bytes=40 * GIB)
    assert list(refused(start(ada), "no_room")["machines"]) == ["old", "tight"]


def test_a_moved_environments_duration_counts_from_the_end_of_the_copy(stage, old, new, ada):
    ok(start(ada, cpus=8, duration="1h"))
    stage.now = at("0:20")
    stage.settle()
    assert get_environment(ada, "x")["guaranteed_until"].startswith(at("1:20").isoformat()[:16])


def test_the_choice_to_leave_scratch_behind_is_stored_and_sent_to_the_old_machine(
    stage, old, new, ada
):
    as_admin = stage.admin.post("/environments/x/start?owner=ada", json={"move_scratch": False})
    refused(as_admin, "forbidden")
    assert "without /scratch" in ok(start(ada, cpus=8, move_scratch=False))["placement"]
    assert old.orders()["shipments"][0]["with_scratch"] is False
    assert get_environment(ada, "x")["move_scratch"] is False


def test_a_purge_in_the_middle_takes_both_copies(stage, old, new, ada):
    ok(start(ada, cpus=8))
    ok(ada.delete("/environments/x?purge=true"))
    assert new.orders()["copies"] == old.orders()["shipments"] == []
    new.obey()
    new.obey()
    assert get_environment(ada, "x")["state"] == "deleting"
    stage.settle()
    assert ada.get("/environments/x").status_code == 404


@pytest.mark.heavy
def test_the_copy_is_made_ahead_of_a_reservation_and_anew_after_each_use(stage, old, new, ada):
    assert reserve(ada, "r", "3 9:00", "3 12:00", environment="x", cpus=8)["machine"] == "new"
    stage.reach("2 8:00")
    assert new.orders()["copies"] == []
    assert ok(ada.get("/machines"))["items"][0]["free_disk_bytes"] == 90 * GIB
    stage.reach("2 9:00")
    [first] = new.orders()["copies"]
    new.report(disks=[first["disk_id"]])

    assert ok(start(ada))["machine"] == "old"
    assert new.orders()["disks_to_delete"] == [first["disk_id"]]
    stage.settle()
    assert new.orders()["copies"] == []
    assert "Stop it early enough" in notifications(ada, "move-coming")[0]
    ok(ada.post("/environments/x/stop"))
    stage.settle()
    [second] = new.orders()["copies"]
    new.report(disks=[second["disk_id"]])

    old.is_silent = True  # The copy is whole, so the reservation no longer needs it.
    stage.reach("3 9:00")
    assert new.start_of("x")["disk_id"] == second["disk_id"] != first["disk_id"]
    assert (get_environment(ada, "x")["state"], get_environment(ada, "x")["reservation"]) == (
        "running",
        "r",
    )
    assert notifications(ada, "reservation-endangered") == []


def test_a_reservation_without_a_copy_is_in_danger_while_the_disk_is_away(stage, old, new, ada):
    reserve(ada, "r", "3 9:00", "3 12:00", environment="x", cpus=8)
    old.is_silent = True
    stage.reach("9:00")
    assert (
        'machine "old", which has its environment\'s disk, is offline'
        in notifications(ada, "reservation-endangered")[0]
    )


def test_a_reservation_goes_back_to_the_disk_when_resources_are_freed(stage, old, new, ada, bob):
    reserve(bob, "b", "3 9:00", "3 12:00", cpus=4, machine="old")
    assert reserve(ada, "r", "3 9:00", "3 12:00", environment="x")["machine"] == "new"
    ok(bob.delete("/reservations/b"))
    stage.settle()
    assert get_reservation(ada, "r")["machine"] == "old"


def test_a_cancelled_reservations_copy_is_dropped(stage, old, new, ada):
    reserve(ada, "r", "9:00", "12:00", environment="x", cpus=8, move_scratch=False)
    stage.settle()
    assert old.orders()["shipments"][0]["with_scratch"]  # Only the environment's own word counts.
    [copy] = new.orders()["copies"]
    ok(ada.delete("/reservations/r"))
    stage.settle()
    assert new.orders()["copies"] == old.orders()["shipments"] == []
    assert ok(start(ada, cpus=8))
    assert new.start_of("x")["disk_id"] != copy["disk_id"]
