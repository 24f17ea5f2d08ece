"""A disk's file grows without a mount, and a crash at any step loses nothing."""

import random
import subprocess

import pytest

from backend.protocol.quantities import GIB, MIB
from backend.provisioners.docker import ext4, growth
from backend.provisioners.docker.disks import Disk
from backend.provisioners.interface import ProvisionError
from backend.provisioners.libvirt.disks import Disk as VmDisk

pytestmark = pytest.mark.system

DATA = random.Random(1).randbytes(40 * MIB)
PLENTY = 100 * GIB


class PowerCut(BaseException):
    pass


@pytest.fixture
def disk(tmp_path):
    (disk := Disk(tmp_path / "disk")).folder.mkdir()
    ext4.create(disk.file, 64 * MIB)
    (tmp_path / "data").write_bytes(DATA)
    debugfs(disk, "-wR", f"write {tmp_path / 'data'} data")
    return disk


def debugfs(disk, *arguments):
    return subprocess.run(
        ["debugfs", *arguments, disk.file], capture_output=True, check=True
    ).stdout


def assert_whole(disk, size):
    assert (ext4.is_sound(disk.file), debugfs(disk, "-R", "cat data") == DATA) == (True, True)
    assert size - ext4.LARGEST_UNUSED_END <= ext4.Superblock.of(disk.file).size_bytes <= size
    assert (list(disk.folder.iterdir()), disk.file.stat().st_size) == ([disk.file], size)


@pytest.mark.parametrize("size", [65 * MIB, 129 * MIB, 3 * GIB + 1, 64 * GIB, 70 * GIB])
def test_a_disk_grows_once_with_its_files(disk, size):
    assert disk.is_smaller_than(size)
    disk.begin_growth(size, PLENTY)
    disk.finish_growth()
    assert_whole(disk, size)
    assert not disk.is_smaller_than(size)
    assert disk.stored_bytes < GIB


def test_growth_needs_no_space_for_a_copy_of_the_files_unless_they_move(disk):
    with pytest.raises(ProvisionError, match="enough free disk space"):
        disk.begin_growth(100 * GIB, len(DATA))
    assert_whole(disk, 64 * MIB)
    disk.begin_growth(10 * GIB, len(DATA))
    disk.finish_growth()
    assert_whole(disk, 10 * GIB)


@pytest.mark.parametrize("program", ["e2image", "resize2fs", "sync"])
def test_a_crash_before_the_copy_is_stored_leaves_the_old_disk(disk, monkeypatch, program):
    real = growth.run

    def run(name, *arguments, **options):
        real(name, *arguments, **options)
        if name == program:
            raise PowerCut

    monkeypatch.setattr(growth, "run", run)
    monkeypatch.setattr(growth, "flush", lambda path: run("sync", path))
    with pytest.raises(PowerCut):
        disk.begin_growth(GIB, PLENTY)
    disk.finish_growth()
    assert_whole(disk, 64 * MIB)


def test_a_crash_while_the_disk_is_written_is_finished_later(disk, monkeypatch):
    disk.begin_growth(GIB, PLENTY)
    real = growth.data_ranges

    def only_the_first(descriptor):
        yield next(real(descriptor))
        raise PowerCut

    with monkeypatch.context() as patch:
        patch.setattr(growth, "data_ranges", only_the_first)
        with pytest.raises(PowerCut):
            disk.finish_growth()
    assert not ext4.is_sound(disk.file)
    disk.finish_growth()
    assert_whole(disk, GIB)


def test_a_vms_disk_grows(tmp_path):
    disk = VmDisk(tmp_path)
    subprocess.run(["qemu-img", "create", "-q", "-f", "qcow2", disk.file, "1G"], check=True)
    assert (disk.is_smaller_than(GIB), disk.is_smaller_than(2 * GIB)) == (False, True)
    disk.begin_growth(2 * GIB, PLENTY)
    assert (disk.is_smaller_than(2 * GIB), disk.damage()) == (False, "")
