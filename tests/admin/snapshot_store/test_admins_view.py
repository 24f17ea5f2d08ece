"""What admins see of the store: on the API, on the overview, in the command and in the doctors."""

import pytest
from typer.testing import CliRunner

from backend import drives
from backend.cli.main import app
from backend.protocol.quantities import MIB
from tests.support.lab import store_servers
from tests.support.portal import databases
from tests.support.portal.api import ok
from tests.support.portal.snapshot_store import StoredDisk, clean, monitor
from tests.support.portal.stage import Stage

pytestmark = [pytest.mark.portal, pytest.mark.system]

SAME_DRIVE = "The snapshot store is on the same drive as the disks of here."


@pytest.fixture
def disk(stage, ada, run, tmp_path):
    return StoredDisk(stage, stage.agents[0], ada, tmp_path / "work")


def machine_on(stage, name, folder, boot=None):
    stage.machine(name, boot=f"{boot or drives.boot_id()}:1", drives=drives.under(folder))


def server_doctor(stage):
    # The stage has no labyard.toml that could name its PostgreSQL database.
    database = databases.under_test.settings_for(stage.folder).get("database", {})
    variables = {f"LABYARD_DATABASE__{key.upper()}": value for key, value in database.items()}
    return CliRunner().invoke(app, ["doctor", f"--data-dir={stage.folder}"], env=variables).output


def test_admins_see_the_place_and_the_size(stage, disk, run):
    disk.take(notes=2 * MIB)
    clean(stage)
    store = ok(stage.admin.get("/snapshot-store"))
    place = str(stage.folder / "snapshots")
    assert (store["location"], store["state"], store["snapshots"]) == (place, "ok", 1)
    assert 2 * MIB < store["size_bytes"] < 2.1 * MIB
    assert 0 < store["free_bytes"] < store["total_bytes"]
    assert f"location {place} state ok size 2M in 1 snapshot free " in run(
        "admin snapshot-store", stage.admin
    )
    page = stage.browser("admin").get("/admin").text
    assert "2M in 1 snapshot" in page
    assert place in page
    assert f"{place} has 2M in 1 snapshot" in run("doctor", stage.admin)
    assert f"{place} has 2M in 1 snapshot" in server_doctor(stage)
    assert place not in run("doctor")


def test_a_store_on_the_drive_of_a_machines_disks_is_named_everywhere(stage, tmp_path, run):
    with store_servers.small_drive(tmp_path / "drive", 20) as other_drive:
        machine_on(stage, "other-drive", other_drive)
    machine_on(stage, "other-host", tmp_path, boot="another")
    assert ok(stage.admin.get("/snapshot-store"))["same_drive_as"] == []
    machine_on(stage, "here", tmp_path / "not" / "made" / "yet")
    assert ok(stage.admin.get("/snapshot-store"))["same_drive_as"] == ["here"]
    for text in (
        stage.browser("admin").get("/admin").text,
        run("admin snapshot-store", stage.admin),
        run("doctor", stage.admin),
        server_doctor(stage),
    ):
        assert SAME_DRIVE in text


def test_the_servers_doctor_writes_nothing_to_the_store(stage):
    assert "0B in 0 snapshots" in server_doctor(stage)
    assert not (stage.folder / "snapshots").exists()


def test_a_failure_is_shown_at_once_and_stays_as_the_last_error(stage, disk, run):
    disk.take(notes=100)
    away = (stage.folder / "snapshots").rename(stage.folder / "away")
    cause = "does not hold this lab's snapshots"
    assert cause in run("admin snapshot-store", stage.admin, status=1)
    assert cause in run("doctor", stage.admin, status=1)
    assert "FAIL  snapshots" in server_doctor(stage)
    assert "No snapshots can be taken." in stage.browser("admin").get("/admin").text
    away.rename(stage.folder / "snapshots")
    monitor(stage)
    with Stage(stage.folder) as restarted:
        store = ok(restarted.admin.get("/snapshot-store"))
    assert (store["state"], store["problem"]) == ("ok", "")
    assert cause in store["last_error"]["text"]
