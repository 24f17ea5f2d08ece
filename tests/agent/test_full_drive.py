"""A machine's drive fills up, and no write that an environment was told had succeeded is lost."""

import os
import subprocess

import pytest

from labyard import Refused
from tests.support.lab import contents
from tests.support.lab.drives import disk_file, own_drive, until_reported
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)

MIB, GIB = 1 << 20, 1 << 30
TINY = {"cpus": 0.1, "memory": "128M", "machine": "small"}


@pytest.fixture
def drive(request, lab):
    with own_drive(lab, lab.machines["small"], getattr(request, "param", "ext4")) as drive:
        yield drive


def stored(file):
    return file.stat().st_blocks * 512


def told(client, topic):
    return [notice.text for notice in client.notices() if notice.topic == topic]


@pytest.mark.parametrize(
    "drive", ["ext4", pytest.param("xfs", marks=pytest.mark.slow)], indirect=True
)
def test_writes_on_a_full_drive_are_kept_and_a_start_waits_for_space(lab, ada, drive):
    ada.create("train", disk="2G", **TINY)
    file = disk_file(lab, ada, "train")
    ada.output("train", "head -c 200M /dev/zero >old && sync && rm old && sync")
    assert stored(file) >= 2 * GIB

    with drive.filled():
        written = contents.write(ada, "train", "results", 40, MIB, syncs=False)
        assert len(written) == 40
        assert ada.settle(ada.client.stop("train")).detail == ""
    assert 40 * MIB < stored(file) < 80 * MIB

    with drive.filled(leaving=2 * GIB):
        until_reported(lab, lab.machines["small"])
        assert drive.free_bytes() < 2 * GIB + 10 * MIB
        with pytest.raises(
            Refused, match=r'of disk space now: machine "small" has [\d.]+[MG] of disk free'
        ):
            ada.client.start("train")
        assert ada.client.start("train", queue=True).state == "waiting"
    ada.until_state("train", "running")
    assert contents.read(ada, "train", written) == written


@pytest.mark.slow
@pytest.mark.parametrize("drive", ["xfs"], indirect=True)
@pytest.mark.parametrize("when", ["stopped", "running"])
def test_a_disk_whose_file_was_copied_gets_blocks_of_its_own_again(lab, ada, drive, when):
    ada.create("train", disk="1G", **TINY)
    contents.write(ada, "train", "results", 60, MIB)
    file = disk_file(lab, ada, "train")
    if when == "stopped":
        ada.settle(ada.client.stop("train"))
    subprocess.run(["cp", "--reflink=always", file, drive.folder / "copy"], check=True)
    ada.settle(ada.client.start("train"))
    until(lambda: b"shared" not in subprocess.check_output(["filefrag", "-v", file]))
    with drive.filled():
        written = contents.write(ada, "train", "results", 60, MIB, syncs=False)
        ada.settle(ada.client.stop("train"))
    until_reported(lab, lab.machines["small"])
    ada.settle(ada.client.start("train"))
    assert (len(written), contents.read(ada, "train", written)) == (60, written)


@pytest.mark.slow
def test_a_15g_drive_runs_several_environments_and_an_array_with_smaller_disks(lab, ada, drive):
    with lab.hub.with_settings(environments={"default_disk": "10G"}):
        until_reported(lab, lab.machines["small"])
        made = [ada.create(f"e{number}", **TINY) for number in range(4)]
        assert [environment.disk_bytes // GIB for environment in made] == [3, 2, 1, 1]
        assert "Its disk has 3G and not the usual 10G" in made[0].notices[0]
        array = ada.client.run(["sh", "-c", "head -c 5M /dev/zero >/tmp/x"], array="0-7", **TINY)
        assert ada.client.wait_for_run(array).state == "succeeded"
    assert drive.free_bytes() > 7 * GIB


def as_first_released(file, size):
    """Replace a disk with one in the first release's format that has the same files."""
    files, new = file.with_name("files"), file.with_name("new")
    files.mkdir()
    subprocess.run(
        ["debugfs", "-R", f"rdump /upper {files}", file], check=True, capture_output=True
    )
    new.touch()
    os.truncate(new, size)
    lazily = "nodiscard,lazy_itable_init=1,lazy_journal_init=1"
    making = ["mkfs.ext4", "-qF", "-T", "default", "-m", "1", "-E", lazily, "-d", files, new]
    subprocess.run(making, check=True)
    subprocess.run(["rm", "-r", files], check=True)
    new.replace(file)
    metadata = file.with_name("disk.json")
    metadata.write_text(metadata.read_text().replace(', "has_spare_inodes": true', ""))


@pytest.mark.slow
def test_an_old_disk_larger_than_the_drive_starts_and_is_full_before_the_drive_is(lab, ada, drive):
    ada.create("old", **TINY)
    before = contents.write(ada, "old", "thesis")
    ada.settle(ada.client.stop("old"))
    as_first_released(file := disk_file(lab, ada, "old"), 1000 * GIB)

    ada.settle(ada.client.start("old"))
    assert "has little free disk space" in ada.until_notice("old", "for now")
    with drive.filled():
        # It takes the first 3G without writing them.
        ada.output("old", "fallocate -l $(($(df -B1 --output=avail . | tail -1) - 35000000)) big")
        ada.output("old", "seq -f folders/%g 3000 | xargs mkdir -p")
        written = contents.write(ada, "old", "results", 100, MIB, syncs=False)
        assert 10 < len(written) < 100
        ada.output("old", "sync")
    # With space on the drive again, it gets more.
    until(lambda: int(ada.output("old", "df -B1 --output=avail . | tail -1")) > GIB)
    ada.output("old", "rm big")
    ada.settle(ada.client.stop("old"))
    assert stored(file) < 200 * MIB
    ada.settle(ada.client.start("old"))
    assert contents.read(ada, "old", before | written) == before | written
    assert told(ada.client, "disk-damaged") == []


def test_an_old_disk_without_a_free_inode_starts_again_and_again(lab, ada):
    ada.create("conda", disk="64M")
    ada.output("conda", "echo thesis >notes")
    ada.settle(ada.client.stop("conda"))
    as_first_released(file := disk_file(lab, ada, "conda"), 64 * MIB)
    filling = 'mount -o loop "$0" /mnt; mkdir -p /mnt/work/work /mnt/upper/many; cd /mnt/upper/many'
    subprocess.run(
        ["unshare", "-m", "sh", "-c", f"{filling}; seq 5000 | xargs touch", file],
        capture_output=True,
    )

    for round_ in range(2):
        ada.settle(ada.client.start("conda"))
        filled = ada.ssh("conda", f"mkdir -p more; seq -f more/{round_}-%g 20000 | xargs touch")
        assert "No space left" in filled.stderr
        assert "Delete folders with many small files" in ada.until_notice("conda", "inodes")
        ada.settle(ada.client.stop("conda"))
    ada.settle(ada.client.start("conda"))
    assert told(ada.client, "disk-damaged") == []
    assert ada.output("conda", "sudo rm -r /many more && touch new && cat notes") == "thesis"


def test_a_new_disk_has_an_inode_for_each_block(ada):
    ada.create("roomy", disk="1G")
    assert int(ada.output("roomy", "df --output=itotal / | tail -1")) == GIB // 4096


@pytest.mark.parametrize("drive", ["btrfs"], indirect=True)
@pytest.mark.slow
def test_where_space_cannot_be_reserved_the_writer_is_paused_and_continues(lab, ada, bob, drive):
    ada.create("writer", disk="2G", **TINY | {"cpus": 1})
    bob.create("quiet", **TINY)
    writing = "while :; do head -c 8M /dev/urandom | tee -a data | cksum >>sums; sleep 0.1; done"
    with drive.filled(leaving=GIB + 400 * MIB):
        ada.output("writer", f"setsid -f sh -c '{writing}' &>/dev/null")
        assert "resumes by itself" in ada.until_notice("writer", "is paused")
        until(lambda: told(ada.client, "paused"))
        assert any(f'"{ada.name}/writer" on "small"' in text for text in told(lab.admin, "paused"))
        assert any("paused" in text for text in lab.admin.machine("small").warnings)
        assert bob.output("quiet", "echo works") == "works"
        assert drive.free_bytes() > 100 * MIB
    ada.output("writer", "n=$(wc -l <sums); until [ $(wc -l <sums) -gt $n ]; do sleep 0.1; done")

    # At the very end a quiet one is paused too, here with writes that are only in memory. The limit
    # is raised for this, since a fill of Btrfs overshoots by hundreds of megabytes.
    written = contents.write(bob, "quiet", "results", syncs=False)
    with lab.machines["small"].with_settings(least_free_disk="1000T"):
        bob.until_notice("quiet", "is paused")
        bob.settle(bob.client.stop("quiet"))
    ada.restart("writer")
    checking = "split -b 8M --filter=cksum data | head -n $(wc -l <sums) | cmp - sums"
    ada.output("writer", checking)
    until_reported(lab, lab.machines["small"])
    bob.settle(bob.client.start("quiet"))
    assert contents.read(bob, "quiet", written) == written


@pytest.mark.slow
def test_the_trash_gives_way_to_a_start_that_needs_its_space(lab, ada, drive):
    for name in ("older", "newer"):
        ada.create(name, disk="1G", **TINY)
        ada.output(name, "head -c 300M /dev/zero >data")
        ada.settle(ada.client.delete(name))
    with drive.filled(leaving=3 * GIB):
        until(lambda: lab.admin.machine("small").free_disk_bytes < 3 * GIB)
        assert len(ada.client.trash()) == 2
        ada.create("needy", disk="2200M", **TINY)
    assert [entry.name for entry in ada.client.trash()] == ["newer"]
    assert '"older" was removed from the trash early' in told(ada.client, "purged")[0]
