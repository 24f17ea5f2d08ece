"""The store in a folder, on SFTP and on S3, also while it is full or gone."""

import logging
import os

import pytest

from backend.protocol.quantities import MIB
from tests.support.lab import store_servers
from tests.support.lab.waiting import until
from tests.support.portal.snapshot_store import begin_cleaning, clean, monitor, name_of
from tests.support.portal.stage import KEY, Stage

pytestmark = [pytest.mark.portal(postgresql=False), pytest.mark.system]

S3 = pytest.param("s3", marks=pytest.mark.slow)


@pytest.fixture
def drive(tmp_path):
    with store_servers.small_drive(tmp_path / "drive", 200) as drive:
        yield drive


@pytest.fixture(params=["folder", "sftp", S3])
def place(request, tmp_path, drive):
    if request.param == "s3":
        tls = map(request.getfixturevalue, ("authority", "certificate"))
        place = store_servers.S3Server(tmp_path, drive, *tls)
    else:
        kinds = {"folder": store_servers.LocalFolder, "sftp": store_servers.SftpServer}
        place = kinds[request.param](tmp_path, drive)
    place.start()
    yield place
    place.kill()


@pytest.fixture
def stage(tmp_path, place, caplog):
    caplog.set_level(logging.INFO, "backend")
    with Stage(tmp_path, snapshots=place.settings) as stage:
        yield stage
        said = stage.dump() + "".join(record.getMessage() for record in caplog.get_records("call"))
        assert [secret for secret in place.secrets if secret in said] == []


def notices_after_two_checks(stage):
    monitor(stage), monitor(stage)
    return stage.admin.get("/notices").json()["items"]


def test_snapshots_are_stored_read_and_removed(stage, disk, drive):
    old, kept = disk.take(shared=6 * MIB, gone=5 * MIB), disk.take(shared=6 * MIB)
    disk.delete(old)
    clean(stage)
    assert 6 * MIB < disk.repository().size_bytes < 6.1 * MIB
    disk.assert_holds(kept)
    assert notices_after_two_checks(stage) == []
    disk.delete(kept)
    clean(stage)
    assert list(drive.glob(f"*/{disk.repository_id}")) == []
    assert list(drive.glob(f"*/bucket/*/{disk.repository_id}")) == []


def test_an_upload_that_is_not_its_name_leaves_nothing(disk):
    disk.order()
    disk.request("GET", "config").raise_for_status()
    for size in (10, 3 * MIB):
        reply = disk.request("POST", f"data/{name_of(b'other')}", content=bytes(size))
        assert reply.status_code == 422
    assert disk.request("GET", "data/").json() == []
    assert disk.request("GET", f"data/{name_of(b'other')}").status_code == 404
    assert disk.check().status_code == 204


def test_a_store_that_is_gone_gives_a_clear_error_and_loses_nothing(stage, disk, place):
    old, kept = disk.take(gone=100), disk.take(kept=100)
    disk.delete(old)
    place.kill()
    clean(stage)
    assert disk.rows() == {old, kept}
    order = disk.order()
    for reply in (disk.request("GET", "config"), disk.request("GET", "index/"), disk.upload(b"x")):
        assert reply.status_code == 503
    refusal = disk.check(for_writing=False)
    assert refusal.status_code == 409
    assert refusal.json()["detail"].startswith("The snapshot store is ")
    assert "No snapshot was removed" in refusal.json()["detail"]
    assert place.settings["location"] not in refusal.text
    [notice] = notices_after_two_checks(stage)
    assert place.settings["location"] in notice["text"]

    place.start()
    assert disk.check().status_code == 204
    disk.finish(order)
    clean(stage)
    disk.assert_holds(kept)


@pytest.mark.timeout(900)  # MinIO may take 5 minutes to free the space of a deleted file.
def test_a_full_store_gives_a_clear_error_and_cleaning_frees_it(stage, disk, drive, place):
    old, kept = disk.take(gone=30 * MIB), disk.take(kept=MIB)
    store_servers.fill(drive)
    order = disk.order()
    assert disk.upload(os.urandom(2 * MIB)).status_code == 507
    refusal = disk.check()
    assert (refusal.status_code, refusal.json()["code"]) == (409, "store_full")
    assert disk.check(for_writing=False).status_code == 204
    disk.finish(order)
    [notice] = notices_after_two_checks(stage)
    assert notice["subject"] == "The snapshot store is full"

    disk.delete(old, order)
    clean(stage)
    assert disk.rows() == {kept}
    assert disk.check().status_code == 204
    disk.assert_holds(kept, disk.take(new=MIB))


@pytest.mark.parametrize("place", ["folder", "sftp"], indirect=True)
def test_the_check_agrees_with_an_upload_that_found_no_space(disk, drive):
    disk.take(kept=100)
    filler = store_servers.fill(drive, free_bytes=12 * MIB)  # More than snapshots leave free.
    disk.order()
    assert disk.check().status_code == 204
    assert disk.upload(os.urandom(16 * MIB)).status_code == 507
    assert disk.check().json()["code"] == "store_full"
    assert list(drive.glob("store/partial/*")) == []
    filler.unlink()
    assert disk.check().status_code == 204


@pytest.mark.slow
def test_killing_the_store_in_an_upload_or_a_cleaning_loses_nothing(
    stage, disk, place, monkeypatch
):
    first = disk.take(shared=MIB, gone=20 * MIB)
    disk.write(shared=MIB, large=60 * MIB)
    second = disk.order()
    packs = len(disk.request("GET", "data/").json())
    with disk.begin_backup(second) as restic:
        until(lambda: len(disk.request("GET", "data/").json()) > packs, pause=0.001)
        place.kill()
        assert "retrying" in restic.stderr.readline()
        place.start()
        assert restic.communicate()[0] == ""
    assert restic.returncode == 0
    disk.finish(second)

    disk.delete(first)
    storage = stage.server.app.state.snapshot_store._storage

    async def die_at_the_first_deletion(path):
        monkeypatch.undo()
        place.kill()
        await storage.delete(path)

    monkeypatch.setattr(storage, "delete", die_at_the_first_deletion)
    cleaning = begin_cleaning(stage)
    until(lambda: disk.check().is_error)
    place.start()
    cleaning.result()
    clean(stage)
    assert disk.rows() == {second}
    disk.assert_holds(second)


@pytest.mark.parametrize("place", ["sftp"], indirect=True)
@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("host_key", KEY, "The server's key is not host_key"),
        ("key_file", "host_key", "refuses the account's key or password"),
        ("key_file", "missing", "cannot read"),
    ],
)
def test_admins_are_told_what_is_wrong_with_sftp(tmp_path, place, key, value, reason):
    place.settings["sftp"][key] = str(tmp_path / value) if key == "key_file" else value
    with Stage(tmp_path, snapshots=place.settings) as stage:
        [notice] = notices_after_two_checks(stage)
    assert reason in notice["text"]
    assert not place.root.exists()


@pytest.mark.parametrize("place", [S3], indirect=True)
@pytest.mark.parametrize(
    ("changed", "reason"),
    [
        ({"secret_access_key": "wrong"}, "SignatureDoesNotMatch"),
        ({"ca_file": None}, "CERTIFICATE_VERIFY_FAILED"),
        ({"location": "s3://other"}, "NoSuchBucket"),
    ],
)
def test_admins_are_told_what_is_wrong_with_s3(tmp_path, place, changed, reason):
    (place.settings if "location" in changed else place.settings["s3"]).update(changed)
    with Stage(tmp_path, snapshots=place.settings) as stage:
        [notice] = notices_after_two_checks(stage)
    assert reason in notice["text"]
    assert [secret for secret in place.secrets if secret in notice["text"]] == []
