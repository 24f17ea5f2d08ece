"""Homes and datasets from paths that the machines have. provisioners/test_nfs.py has real NFS."""

import os
from contextlib import contextmanager

import pytest

from labyard import DidNotStart, Refused
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)

# A FUSE mount whose server never speaks. Whatever touches it waits, as on a dead NFS server.
HANG = """
exec 3<>/dev/fuse
mount --no-canonicalize -it fuse -o fd=3,rootmode=40000,user_id=0,group_id=0,allow_other dead "$0"
echo hanging && exec sleep 999
"""


@contextmanager
def hanging(machine, folder):
    server = machine.host.spawn("hang", "sh", "-c", HANG, folder)
    server.until(lambda: "hanging" in server.output)
    try:
        yield
    finally:
        server.end()
        machine.host.run("umount", "--no-canonicalize", "--lazy", folder)


def folder_of(path, uid=0, gid=0, mode=0o755, **files):
    path.mkdir(parents=True)
    for name, text in files.items():
        (path / name).write_text(text)
        os.chown(path / name, uid, gid)
    os.chown(path, uid, gid)
    path.chmod(mode)
    return path


@pytest.fixture
def home(shared):
    return shared / "homes/ada"


@pytest.fixture
def ada(new_member, home):
    ada = new_member("ada", in_directory=True, homeDirectory=str(home))
    folder_of(home, ada.uid, ada.uid, 0o700, thesis="draft")
    return ada


def test_the_lab_home_is_at_its_usual_path_on_every_machine_and_scratch_is_its_own(lab, ada, home):
    folder_of(home.with_name("bob"), 4242, secret="his")
    assert ada.create("one").machine != ada.create("two", cpus=4).machine
    assert ada.output("one", "pwd; cat thesis").split() == [str(home), "draft"]
    assert ada.output("one", "sudo ls ..") == "ada"
    for name in ("one", "two"):
        ada.output(name, f"echo {name} | tee -a log .vscode-server/which > /scratch/which")
    ada.restart("one")
    assert ada.output("one", "cat log .vscode-server/which /scratch/which").split() == [
        "one",
        "two",
        "one",
        "one",
    ]
    assert until(lambda: ada.client.environment("one").home) == "lab"

    ada.settle(ada.client.delete("one"))
    found = {path.name: path.stat().st_uid for path in (home, *home.rglob("*"))}
    assert found == dict.fromkeys(["ada", "thesis", "log", ".vscode-server"], ada.uid)
    assert home.stat().st_mode & 0o7777 == 0o700


def test_a_home_keeps_its_type_and_is_never_another_users(lab, ada, new_member, home):
    eve = new_member("eve", in_directory=True, homeDirectory=str(home))
    eve.create("x")
    assert eve.output("x", "echo hers > notes; sudo ls") == "notes"
    ada.create("x")

    os.chown(home, eve.uid, eve.uid)
    eve.restart("x")
    assert eve.output("x", "ls") == "notes"
    lab.directory_host.directory.change(eve.name, uidNumber=7777)
    lab.admin.sync()
    os.chown(home, 7777, 7777)
    eve.restart("x")
    assert eve.output("x", "cat notes") == "hers"
    with pytest.raises(DidNotStart, match="cannot be opened: it belongs to the UID 7777"):
        ada.restart("x")
    home.rename(home.with_name("away"))
    with pytest.raises(DidNotStart, match="the machine has no such folder"):
        ada.settle(ada.client.start("x"))


def test_a_dataset_is_read_only_even_for_root_unless_you_are_a_writer(lab, ada, bob, shared):
    gid = lab.directory_host.directory.add_group(f"vision-{ada.name}", ada.name)
    lab.admin.sync()
    data = folder_of(shared / "a b: ünï", mode=0o777, readme="hello")
    folder_of(data / "team", 0, gid, 0o770)
    below = folder_of(data / "below")
    lab.machines["small"].host.run("mount", "-t", "tmpfs", "tmpfs", below)
    added = lab.admin.add_dataset("Image.Net", str(data), writers=[f"@vision-{ada.name}"])
    lab.admin.add_dataset("closed", str(data), readers=[ada.name])
    assert added.path == "/datasets/image.net"

    assert ada.create("x").machine == bob.create("x").machine == "small"
    assert ada.output("x", "cd /datasets; touch image.net/team/mine; ls").split() == [
        "closed",
        "image.net",
    ]
    assert (data / "team/mine").stat().st_uid == ada.uid
    assert bob.output("x", "ls /datasets; cat /datasets/*/readme").split() == ["image.net", "hello"]
    assert "Permission denied" in bob.ssh("x", "ls /datasets/image.net/team").stderr
    for attempt in (
        "touch x",
        "touch below/x",
        "rm readme",
        "chmod 700 .",
        "mount -o remount,rw .",
    ):
        assert bob.ssh("x", f"cd /datasets/image.net && sudo {attempt}").returncode in (1, 32), (
            attempt
        )
    remount = bob.ssh("x", "sudo unshare -Urm mount -o remount,rw,bind /datasets/image.net")
    assert remount.returncode in (1, 32), remount.stderr
    assert "nosuid,nodev" in ada.output("x", "grep ' /datasets/image.net ' /proc/mounts")
    lab.machines["small"].host.run("umount", below)


def test_a_running_environment_follows_its_owners_dataset_permissions(lab, ada, new_member, shared):
    boss, data = new_member("boss", role="admin"), folder_of(shared / "data", mode=0o777)
    machine = lab.machines[ada.create("all").machine]
    ada.create("none", datasets=[])

    def may():
        return ada.ssh("all", "cd /datasets/d && echo read && touch x && echo write").stdout.split()

    assert f"{machine.name}: " in boss.labyard("datasets", "add", "d", data).stderr
    until(lambda: may() == ["read"])
    boss.labyard("datasets", "change", "d", "--writers", ada.name)
    until(lambda: may() == ["read", "write"])
    assert "write" in ada.labyard("datasets", "list").stdout
    assert ada.output("none", "ls /datasets") == ""
    machine.agent.end()
    boss.labyard("datasets", "change", "d", "--writers", "", "--readers", boss.name)
    machine.start_agent()
    until(lambda: may() == [])
    assert (data / "x").exists()


def test_a_link_cannot_lead_out_of_the_roots(lab, ada, shared):
    (shared / "inner").symlink_to(folder_of(shared / "real", readme="hello"))
    (shared / "outer").symlink_to("/etc")
    (shared / "real/passwd").symlink_to(folder_of(lab.sandbox.folder / "private", key="secret"))
    for name in ("inner", "outer"):
        lab.admin.add_dataset(name, str(shared / name))
    ada.create("x")
    assert ada.output("x", "ls /datasets; cat /datasets/inner/readme").split() == ["inner", "hello"]
    assert ada.ssh("x", "sudo cat /datasets/inner/passwd/key").returncode == 1
    assert "leads out of the roots" in ada.until_notice("x", 'The dataset "outer" is not available')

    # A link that is changed after the machine has checked it.
    (shared / "inner").unlink()
    (shared / "inner").symlink_to("/etc")
    with pytest.raises((DidNotStart, Refused), match=r'leads out|cannot reach the dataset "inner"'):
        ada.create("y", datasets=["inner"])


@pytest.mark.slow
def test_a_mount_that_hangs_is_marked_and_avoided_and_hangs_nothing(lab, ada, bob, shared):
    small, data = lab.machines["small"], folder_of(shared / "data", readme="hello")
    with hanging(small, data):
        lab.admin.add_dataset("d", str(data))
        assert bob.create("meanwhile", cpus=0.5, datasets=[]).machine == "small"
        until(lambda: "gave no answer within 5 s" in lab.admin.datasets()[0].machines["small"])
        until(lambda: lab.admin.datasets()[0].machines["medium"] == "ok")
        assert ada.create("named", datasets=["d"]).machine == ada.create("any").machine == "medium"
        assert f"WARN  machine    small: {data} cannot be used" in lab.hub.operator("doctor")

        # One whose disk is there starts without it, and gets it once it is back.
        lab.admin.change_dataset("d", readers=[ada.name])
        assert bob.create("there").machine == "small"
        lab.admin.change_dataset("d", readers=None)
        bob.restart("there")
        assert bob.until_notice("there", 'The dataset "d" is not available')
    until(lambda: bob.ssh("there", "cat /datasets/d/readme").stdout == "hello")


def test_a_home_that_hangs_fails_the_start_and_is_not_replaced(lab, ada, home):
    with hanging(lab.machines["small"], home), pytest.raises(DidNotStart, match="no answer"):
        ada.create("x")
    ada.settle(ada.client.start("x"))
    assert ada.output("x", "cat thesis") == "draft"


def test_an_empty_mount_point_passes_for_neither_a_home_nor_a_dataset(lab, ada, shared, home):
    small, fstab = lab.machines["small"], shared / "fstab"
    fstab.write_text(f"# Down.\nnas:/homes {home.parent} nfs defaults 0 0\n")
    home.rename(shared / "away")
    small.host.run("mount", "--bind", fstab, "/etc/fstab")
    try:
        with pytest.raises(DidNotStart, match="fstab, and is not mounted"):
            ada.create("x")
        lab.admin.add_dataset("d", str(home.parent))
        until(lambda: "is not mounted" in lab.admin.datasets()[0].machines["small"])
    finally:
        small.host.run("umount", "/etc/fstab")
