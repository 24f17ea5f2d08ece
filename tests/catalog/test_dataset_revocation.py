"""Revoking access to a dataset also applies to programs that already use it."""

import pytest

from tests.catalog.test_datasets_on_lab import folder_of, hanging
from tests.support.lab import background
from tests.support.lab.background import A_MINUTE
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)

OPEN = "file = open('/datasets/d/readme')"
APPEND = "file = open('/datasets/d/log', 'a', buffering=1)"
MAP = """
libc.mmap.restype = ctypes.c_void_p
number = os.open('/datasets/d/readme', os.O_RDWR)
address = libc.mmap(None, 4096, 3, 1, number, 0)
os.close(number)
"""
IN_FLIGHT = """
here, there = socket.socketpair()
socket.send_fds(here, [b'x'], [number])
os.close(number)
"""
DETACHED = "number = libc.syscall(428, -100, b'/datasets/d', 1); assert number > 0"
OWN_TABLE = f"""
def hold():
    assert libc.unshare(0x400) == 0
    {OPEN}
    has_it.set()
    time.sleep(999)
has_it = threading.Event()
threading.Thread(target=hold).start()
has_it.wait()
"""
# The search for holders could not see a file that is registered with io_uring.
NO_IO_URING = "assert libc.syscall(425, 4, ctypes.create_string_buffer(120)) == -1"
AS_ROOT, NESTED = "sudo setsid -f {}", "setsid -f unshare -Urm {}"


@pytest.fixture
def data(shared):
    folder = folder_of(shared / "data", mode=0o777, readme="hello")
    (folder / "readme").chmod(0o666)
    folder_of(folder / "part", mode=0o777, readme="a part")
    return folder


@pytest.fixture
def ada(lab, new_member, data):
    """A user who runs `x`, and may write to the dataset `d`."""
    ada = new_member("ada")
    lab.admin.add_dataset("d", str(data), readers=[ada.name], writers=[ada.name])
    ada.create("x", memory="512M")
    return ada


def inbox(person):
    return " ".join(notice.text for notice in person.client.notices())


def test_programs_that_hold_a_removed_dataset_save_and_end_and_others_keep_running(
    lab, ada, shared
):
    lab.admin.add_dataset("other", str(folder_of(shared / "other", readme="hello")))
    until(lambda: ada.ssh("x", "ls /datasets/other").returncode == 0)
    holders = {
        "file": OPEN,
        "folder": "os.chdir('/datasets/d/part')",
        "map": MAP,
        "thread": OWN_TABLE,
        "flight": f"number = os.open('/datasets/d', os.O_RDONLY){IN_FLIGHT}",
        "stubborn": f"{OPEN}; signal.signal(signal.SIGTERM, signal.SIG_IGN)",
    }
    for name, setup in holders.items():
        background.start(ada, "x", name, setup)
    background.start(ada, "x", "neighbour", "file = open('/datasets/other/readme')")
    background.start(ada, "x", "nested", NO_IO_URING, launch=NESTED)

    lab.admin.remove_dataset("d")
    background.until_only(ada, "x", {"neighbour", "nested"}, of=holders)
    assert background.saved(ada, "x") == holders.keys() - {"stubborn"}
    told = ada.until_notice("x", 'The dataset "d" has been removed, or you may no longer read it.')
    assert "were ended: file, flight, folder, map, stubborn, thread." in told
    until(lambda: told in inbox(ada))
    assert ada.output("x", "ls /datasets") == "other"

    lab.admin.add_dataset("d", str(shared / "data"))
    until(lambda: ada.ssh("x", "cat /datasets/d/readme").stdout == "hello")
    until(lambda: told not in ada.client.environment("x").notices)


def test_copies_of_the_mount_end_with_the_right(lab, ada):
    ada.output("x", "sudo mkdir /a /b /o && sudo mount --bind /datasets/d/part /a")
    ada.output("x", "sudo mount -t overlay -o lowerdir=/datasets/d:/opt overlay /o")
    bind = "os.system('mount --bind /datasets/d /b')"
    holders = {
        "bound": ("os.chdir('/a')", AS_ROOT),
        "overlaid": ("file = open('/o/readme')", AS_ROOT),
        "volume": (f"{bind}; file = open('/b/readme')", NESTED),
        "detached": (DETACHED, AS_ROOT),
        "sent": (DETACHED + IN_FLIGHT, AS_ROOT),
        "unmounted": (f"{bind}; os.chdir('/b'); os.system('umount -l /b')", NESTED),
        # In a namespace of its own the copy of /a is locked, and cannot be unmounted.
        "locked": ("", NESTED),
    }
    for name, (setup, launch) in holders.items():
        background.start(ada, "x", name, setup, launch=launch)
    background.start(ada, "x", "bystander")

    lab.admin.change_dataset("d", readers=[], writers=[])
    told = ada.until_notice("x", "you may no longer read it")
    assert "These mounts of it were removed: /a, /o." in told
    assert background.running(ada, "x", {*holders, "bystander"}) == {"bystander"}
    found = ada.output("x", "sudo sh -c 'cat /proc/[0-9]*/root/[abo]/readme 2>/dev/null'; true")
    assert found == ""


def test_writers_end_and_readers_run_on_when_write_becomes_read(lab, ada, data):
    ada.output("x", "sudo mkdir /a && sudo mount --bind /datasets/d /a")
    background.start(ada, "x", "writer", APPEND, "print(1, file=file)")
    background.start(ada, "x", "map", MAP)
    background.start(ada, "x", "reader", OPEN)
    attempt = "os.system('mount -o remount,bind,rw .; touch here /a/there; echo >>/tmp/tries')"
    background.start(ada, "x", "folder", "os.chdir('/datasets/d')", launch=AS_ROOT,
                     step=f"os.path.exists('/tmp/try') and {attempt}")  # fmt: skip

    lab.admin.change_dataset("d", writers=[])
    told = ada.until_notice("x", 'You may no longer write to the dataset "d".')
    assert "were ended: map, writer." in told
    written = (data / "log").read_text()
    ada.output("x", "touch /tmp/try; until [ -s /tmp/tries ]; do sleep 0.1; done; rm /tmp/try")
    until(lambda: ada.ssh("x", "cat /datasets/d/readme").stdout == "hello")
    assert "Read-only file system" in ada.ssh("x", "sudo touch /datasets/d/new").stderr
    assert sorted(path.name for path in data.iterdir()) == ["log", "part", "readme"]
    assert (data / "log").read_text() == written
    assert background.running(ada, "x", {"reader", "folder"}) == {"reader", "folder"}

    # They hold a mount that no longer has a name, and the next agent must still know it.
    machine = lab.machines[ada.client.environment("x").machine]
    machine.agent.end()
    lab.admin.change_dataset("d", readers=[])
    machine.start_agent()
    background.until_only(ada, "x", (), of={"reader", "folder"})


def test_leaving_a_group_in_the_directory_ends_open_files(lab, new_member, data):
    eve, directory = new_member("eve", in_directory=True), lab.directory_host.directory
    directory.add_group(group := f"readers-{eve.name}", eve.name)
    lab.admin.sync()
    lab.admin.add_dataset("d", str(data), readers=[f"@{group}"])
    eve.create("x")
    background.start(eve, "x", "file", OPEN)
    directory.set_members(group)
    background.until_only(eve, "x", (), of={"file"})


@pytest.mark.slow
def test_a_wider_right_a_move_and_an_outage_end_no_program(lab, ada, data, shared):
    machine = lab.machines[ada.client.environment("x").machine]
    for name in ("wider", "removed"):
        lab.admin.add_dataset(name, str(folder_of(shared / name, mode=0o777, readme="hello")))
    until(lambda: ada.ssh("x", "ls /datasets/wider /datasets/removed").returncode == 0)
    background.start(ada, "x", "wider", "os.chdir('/datasets/wider')")
    background.start(ada, "x", "moved", OPEN)

    lab.admin.change_dataset("wider", writers=[ada.name])
    until(lambda: ada.ssh("x", "touch /datasets/wider/new").returncode == 0)
    with hanging(machine, data):
        until(lambda: "no answer" in lab.admin.datasets()[0].machines[machine.name])
    machine.agent.end()
    lab.admin.remove_dataset("d")
    moved = folder_of(shared / "moved", readme="moved")
    lab.admin.add_dataset("d", str(moved), writers=[ada.name])
    machine.start_agent()
    until(lambda: ada.ssh("x", "cat /datasets/d/readme").stdout == "moved")
    lab.admin.remove_dataset("removed")
    until(lambda: ada.output("x", "ls /datasets").split() == ["d", "wider"])
    assert background.running(ada, "x", {"wider", "moved"}) == {"wider", "moved"}
    assert inbox(ada) == ""

    lab.admin.remove_dataset("d")
    background.until_only(ada, "x", {"wider"}, of={"moved"})


def test_an_environment_is_stopped_in_order_if_a_copy_cannot_be_removed(lab, ada):
    ada.output("x", "sudo mount --bind /datasets/d /mnt && sudo mount -t tmpfs cover /mnt")
    background.start(ada, "x", "bystander")
    lab.admin.remove_dataset("d")
    until(lambda: ada.client.environment("x").state == "stopped", A_MINUTE)
    assert (
        "may no longer read it. The environment was stopped" in ada.client.environment("x").detail
    )
    assert "The environment was stopped" in inbox(ada)
    ada.settle(ada.client.start("x"))
    assert background.saved(ada, "x") == {"bystander"}


def test_a_script_that_keeps_starting_holders_loses_the_dataset_and_keeps_running(lab, ada):
    holder = "os.system('trap \"\" TERM; exec sleep 999 </datasets/d/readme')"
    background.start(ada, "x", "script", step=holder)
    until(lambda: background.running(ada, "x", {"sleep"}))
    lab.admin.remove_dataset("d")
    ada.until_notice("x", "were ended: sleep.")
    assert background.running(ada, "x", {"script", "sleep"}) == {"script"}
    assert ada.output("x", "ls /datasets") == ""


def test_a_run_that_holds_a_removed_dataset_fails_even_if_it_exits_with_zero(lab, ada):
    script = "cd /datasets/d; trap 'echo saved; exit 0' TERM; echo in; sleep 999 & wait"
    run = ada.client.run(["sh", "-c", script])
    until(lambda: ada.client.run_log(run))
    lab.admin.remove_dataset("d")
    ended = ada.client.wait_for_run(run, timeout=A_MINUTE)
    assert (ended.state, ada.client.run_log(run).split()) == ("failed", ["in", "saved"])
    assert 'the dataset "d"' in ended.detail
