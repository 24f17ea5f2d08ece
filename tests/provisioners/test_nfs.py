"""A machine that really mounts NFS, from nfs-ganesha with root squash."""

import os

import pytest

from backend.protocol.id_ranges import FIRST_MOVED
from backend.protocol.vms import NO_LIBVIRT
from labyard import DidNotStart
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def lab(guest_lab):
    return guest_lab


def owners(folder):
    return {path.stat().st_uid for path in (folder, *folder.rglob("*"))}


def test_a_private_home_and_datasets_work_with_sec_sys(lab, guest, with_home):
    ada, home = with_home("ada", "/homes")
    gid = lab.directory_host.directory.add_group("vision", "ada")
    lab.admin.sync()
    data = lab.files.folder / "data"
    (data / "readme").write_text("hello")
    (data / "team").mkdir()
    os.chown(data / "team", 4242, gid)
    (data / "team").chmod(0o770)
    lab.admin.add_dataset("export", f"{lab.files.name}:/data", nfs_version="4.1", writers=["ada"])
    lab.admin.add_dataset("auto", "/auto/data")
    assert "/homes/ada" not in guest.run("cat /proc/mounts").stdout

    ada.create("x", datasets=["export", "auto"])
    assert ada.output(
        "x", "cat /sys/fs/cgroup/memory.max; free -m | awk '/Mem/ { print $2 }'"
    ).split() == [str(256 << 20), "256"]
    assert ada.output("x", "echo new > notes; stat -fc %T .; cat thesis").split() == [
        "nfs",
        "draft",
    ]
    assert "Permission denied" in ada.ssh("x", "sudo cat /homes/ada/thesis").stderr
    ada.output("x", "touch .vscode-server/own /datasets/export/team/mine")
    assert (owners(home), list(home.glob(".vscode-server/*"))) == ({ada.uid}, [])
    assert (data / "team/mine").stat().st_uid == ada.uid
    assert ada.output("x", "cat /datasets/auto/readme") == "hello"
    assert "Read-only" in ada.ssh("x", "touch /datasets/auto/team/x").stderr
    assert "ro,nosuid,nodev" in ada.output("x", "grep /datasets/auto /proc/mounts")
    assert "vers=4.1" in ada.output("x", "grep /datasets/export /proc/mounts")
    assert "refused" in ada.ssh("x", f"echo > /dev/tcp/{lab.files.address}/2049").stderr

    ada.ssh("x", "python3 -c \"b'x' * (400 << 20)\"")
    assert ada.until_notice("x", "A program was killed")
    assert ada.client.environment("x").usage.memory_bytes > 0


def test_reading_from_nfs_counts_as_use_also_once_the_reader_has_ended(guest, with_home):
    joy, home = with_home("joy", "/homes")
    (home / "corpus").write_bytes(os.urandom(16 << 20))
    joy.create("x", datasets=[])

    def disk_bytes():
        return int(guest.with_its_container("print(running.read_activity().disk_bytes)"))

    joy.output("x", "cat thesis")
    before = disk_bytes()
    joy.output("x", "cat corpus >/dev/null")
    assert disk_bytes() - before >= 16 << 20


def test_homes_and_datasets_work_with_sec_krb5_and_the_ticket_from_a_sign_in(lab, guest, with_home):
    bob, home = with_home("bob", "/secure")
    corpus = lab.files.add_home("/secure", "corpus", bob.uid)
    source = f"{lab.files.name}:/secure"
    lab.admin.add_dataset("secure", source, nfs_options="sec=krb5", writers=["bob"])
    as_bob = f"setpriv --reuid={bob.uid} --regid={bob.uid} --clear-groups"
    assert guest.run(f"{as_bob} cat /secure/bob/thesis", check=False).returncode

    bob.create("x", datasets=["secure"])
    assert bob.output("x", "echo new > notes; cat thesis") == "draft"
    bob.output("x", "touch /datasets/secure/corpus/mine")
    assert owners(home) == owners(corpus) == {bob.uid}
    # The machine's root would have its keytab's identity. Root inside has no ticket at all.
    assert "Permission denied" in bob.ssh("x", "sudo ls /datasets/secure/corpus").stderr
    assert "sec=krb5" in bob.output("x", "grep ' /secure/bob ' /proc/mounts")


def test_without_a_ticket_the_owner_is_told_and_the_next_sign_in_opens_the_home(lab, with_home):
    with lab.hub.with_settings(kerberos={"hold_tickets": False}):
        cy, _ = with_home("cy", "/secure")
    cy.create("x")
    assert "Permission denied" in cy.ssh("x", "touch /secure/cy/notes").stderr
    assert cy.until_notice("x", "no Kerberos ticket of yours")
    cy.sign_in()
    until(lambda: cy.ssh("x", "cat thesis").stdout == "draft", seconds=180)


def test_an_unresponsive_nfs_server_is_marked_and_does_not_hang_the_agent(lab, guest, with_home):
    dee, _ = with_home("dee", "/homes")
    lab.admin.add_dataset("auto", "/auto/data")
    dee.create("x")
    with lab.files.process.frozen():
        until(lambda: "no answer" in lab.admin.datasets()[0].machines["guest"], seconds=180)
        dee.until_notice("x", "Your home is not responding")
        assert lab.admin.machines()[0].state == "online"
    until(lambda: lab.admin.datasets()[0].machines["guest"] == "ok", seconds=180)
    assert dee.output("x", "cat thesis") == "draft"


def test_root_inside_is_not_root_on_an_export_without_root_squash(lab, with_home):
    kim, _ = with_home("kim", "/homes")
    (folder := lab.files.folder / "open/anyones").mkdir()
    folder.chmod(0o777)
    (folder / "roots").write_text("private")
    (folder / "roots").chmod(0o600)
    lab.admin.add_dataset("open", f"{lab.files.name}:/open", writers=["kim"])
    kim.create("x", datasets=["open"])
    there = "cd /datasets/open/anyones"
    assert "Permission denied" in kim.ssh("x", f"{there} && sudo cat roots").stderr
    kim.output("x", f"{there} && sudo install -m 4755 /bin/sh shell")
    assert (folder / "shell").stat().st_uid >= FIRST_MOVED


def test_a_home_that_autofs_cannot_mount_is_not_replaced_by_an_empty_one(with_home):
    eve, home = with_home("eve", "/homes")
    home.rename(home.with_name("away"))
    with pytest.raises(DidNotStart, match="autofs could not mount it"):
        eve.create("x")


@pytest.mark.timeout(2400)
def test_a_vm_has_a_private_home_that_its_machines_root_cannot_open(lab, guest, with_home):
    guest.start_libvirt()
    vi, home = with_home("vi", "/homes")
    gid = lab.directory_host.directory.add_group("robots", "vi")
    lab.admin.sync()
    (team := lab.files.folder / "data/robots").mkdir()
    os.chown(team, 4242, gid)
    team.chmod(0o770)
    lab.admin.add_dataset("export", f"{lab.files.name}:/data", writers=["vi"])
    lab.admin.add_dataset("auto", "/auto/data")
    until(lambda: lab.admin.machines()[0].vms_reason != NO_LIBVIRT, seconds=600)
    assert lab.admin.machines()[0].vms == "kvm", lab.admin.machines()[0].vms_reason

    vi.patience = 1500
    assert vi.create("x", kind="vm", memory="512M", disk="2G").state == "running"
    assert "Permission denied" in guest.run("cat /homes/vi/thesis", check=False).stderr
    script = f"""
        stat -c %a .; cat thesis; echo; echo new >notes; mkdir -p a/b; mv notes a/b; sudo touch root
        touch /datasets/export/robots/mine; touch /datasets/auto/robots/x 2>&1
        {{ echo >/dev/tcp/{lab.files.address}/2049; }} 2>&1
    """
    said = vi.ssh("x", script, timeout=900).stdout
    assert said.split()[:2] == ["700", "draft"]
    assert ("Read-only" in said, "refused" in said) == (True, True)
    assert (owners(home), (home / "a/b/notes").read_text()) == ({vi.uid}, "new\n")
    assert [path.stat().st_uid for path in (home / "root", team / "mine")] == [vi.uid] * 2
