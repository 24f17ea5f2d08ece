"""VMs' images and disks, with real qemu-img and a web server on loopback."""

import hashlib
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from backend.protocol.images import Origin
from backend.protocol.spec import Spec
from backend.provisioners.interface import ProvisionError
from backend.provisioners.libvirt.bases import Bases
from backend.provisioners.libvirt.disks import Disk
from backend.settings import MachineSettings
from tests.support.lab.waiting import until

pytestmark = pytest.mark.system

BOOTS = (b"\0" * 510 + b"\x55\xaa").ljust(3 << 20, b"\0")


def qemu_img(*arguments):
    return subprocess.check_output(["qemu-img", *arguments], stderr=subprocess.STDOUT)


def qcow2(file, *options):
    qemu_img("create", "-f", "qcow2", *options, file, "700M")
    return file


def sum_of(file):
    return f"sha256:{hashlib.sha256(file.read_bytes()).hexdigest()}"


def provide(bases, location, checksum=None, progress=lambda _: None):
    origin = Origin(disk=str(location), checksum=checksum)
    return bases.provide(Spec.model_construct(kind="vm", image="x", origin=origin), progress)


@pytest.fixture
def bases(tmp_path):
    yield Bases(tmp_path / "vm-bases", MachineSettings(largest_image="4M", least_free_disk="1M"))
    assert list(tmp_path.glob("vm-bases-drafts/*")) == []


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_vm_image_is_fetched_once_with_progress_and_backs_a_disk(tmp_path, bases, url):
    file, steps = qcow2(tmp_path / "cloud.img"), []
    checksum = sum_of(file)
    base = provide(bases, f"{url}/cloud.img", checksum, steps.append)
    assert steps[1].startswith('Fetching the image "x": ')
    assert " of " in steps[1]
    file.unlink()
    assert provide(bases, f"{url}/cloud.img", checksum) == base

    disk = Disk(tmp_path / "vm-disks" / ("1" * 32))
    with pytest.raises(ProvisionError, match=r"disk of 512M\. .* with 1G or more"):
        disk.create(512 << 20, base)
    disk.create(20 << 30, base)
    own, below = json.loads(qemu_img("info", "--backing-chain", "--output=json", disk.file))
    assert (own["virtual-size"], own["backing-filename-format"]) == (20 << 30, "qcow2")
    assert below["virtual-size"] == 700 << 20


def test_a_file_that_is_replaced_gives_a_new_base_and_the_old_one_stays(tmp_path, bases):
    (file := tmp_path / "disk.raw").write_bytes(BOOTS)
    old = provide(bases, file)
    assert (old.header.format, old.file.read_bytes()) == ("raw", BOOTS)
    file.write_bytes(BOOTS + b"new")
    assert provide(bases, file) != old == bases.get(old.id)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-u", "-F", "raw", "-b", "secret"], "names a backing file"),
        (["-o", "compat=0.10", "-u", "-F", "raw", "-b", "secret"], "names a backing file"),
        (["-o", "data_file={folder}/secret,data_file_raw=on"], "names a data file"),
        (
            ["--object", "secret,id=s,data=x", "-o", "encrypt.format=aes,encrypt.key-secret=s"],
            "encr",
        ),
    ],
)
def test_an_image_that_refers_to_another_file_is_refused(tmp_path, bases, options, words):
    file = qcow2(tmp_path / "x.img", *(option.format(folder=tmp_path) for option in options))
    with pytest.raises(ProvisionError, match=words):
        provide(bases, file)
    assert list(tmp_path.glob("vm-bases/*")) == []


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "neither"),
        (b"<html>Not found</html>", "neither"),
        (b'# Disk DescriptorFile\nRW 8 FLAT "secret" 0\n', "neither"),
        (b"\xfd7zXZ\0", "packed with xz"),
        (BOOTS * 2, "larger than 4M"),
    ],
    ids=["empty", "page", "vmdk", "xz", "large"],
)
def test_a_file_that_is_not_a_disk_image_or_is_too_large_is_refused(
    tmp_path, bases, content, words
):
    (file := tmp_path / "x.img").write_bytes(content)
    with pytest.raises(ProvisionError, match=words):
        provide(bases, file)


def test_a_source_that_fails_is_named(tmp_path, bases, url):
    file = qcow2(tmp_path / "x.img")
    os.mkfifo(tmp_path / "pipe")
    for location, checksum, words in (
        (file, f"sha512:{'0' * 128}", "not the one in the catalogue: its sha512 is"),
        (f"{url}/x.img", None, "without TLS"),
        (f"{url}/y.img?key=secret", sum_of(file), r"from 127.0.0.1: 404 File not found\.$"),
        (tmp_path / "pipe", None, "has no file"),
    ):
        with pytest.raises(ProvisionError, match=words):
            provide(bases, location, checksum)


def test_a_damaged_base_is_never_booted_and_a_new_fetch_mends_it(tmp_path, bases):
    (file := tmp_path / "disk.raw").write_bytes(BOOTS)
    base = provide(bases, file)
    base.file.touch()  # As after a restore.
    assert bases.get(base.id) == base
    base.file.write_bytes(BOOTS[::-1])
    with pytest.raises(ProvisionError, match="under this disk is damaged"):
        bases.get(base.id)
    assert provide(bases, file) == bases.get(base.id)


def test_the_default_image_is_built_once_shows_progress_to_all_and_is_never_pruned(tmp_path, bases):
    steps, builds = ([], []), []

    def build(file, progress):
        until(lambda: any(steps))
        progress("Building")
        builds.append(qcow2(file))

    with ThreadPoolExecutor() as pool:
        first = pool.submit(bases.provide_default, build, steps[0].append)
        until(lambda: list(tmp_path.glob("vm-bases-drafts/*")))
        default = bases.provide_default(build, steps[1].append)
    assert (first.result(), len(builds)) == (default, 1)
    assert all("Building" in seen for seen in steps)

    (tmp_path / "used").write_bytes(BOOTS)
    (tmp_path / "unused").write_bytes(BOOTS + b"!")
    used, unused = (provide(bases, tmp_path / name) for name in ("used", "unused"))
    for base in (default, used, unused):
        os.utime(base.folder, (0, 0))
    bases.clear({used.id})
    assert {path.name for path in tmp_path.glob("vm-bases/*")} == {default.id, used.id}


def test_an_image_with_a_new_file_time_is_hashed_only_once(tmp_path, bases):
    base = provide(bases, qcow2(tmp_path / "cloud.img"))
    os.utime(base.file, ns=(5, 5))
    assert base.is_intact()
    assert base.metadata["stamp"] == [base.file.stat().st_size, 5]
