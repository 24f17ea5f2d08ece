"""Each limit is tried by root inside, who may do anything that the owner can."""

from pathlib import Path

import pytest


def as_root(member, name, program):
    return member.ssh(name, "sudo python3", stdin=program)


def test_one_cpu_is_one_core_whatever_a_program_asks_for(ada):
    ada.create("one", cpus=1)
    grab = "import os; os.sched_setaffinity(0, range(1024)); print(len(os.sched_getaffinity(0)))"
    assert ada.output("one", "nproc") == "1"
    assert as_root(ada, "one", grab).stdout == "1\n"


def test_a_fraction_of_a_cpu_is_held_to_its_share(ada):
    ada.create("part", cpus=0.25)
    # An upper bound, which a busy machine can only make easier to keep.
    spin = (
        "import time\n"
        "wall, used = time.monotonic(), time.process_time()\n"
        "while time.monotonic() - wall < 2: pass\n"
        "print((time.process_time() - used) / (time.monotonic() - wall))"
    )
    assert 0 < float(as_root(ada, "part", spin).stdout) < 0.3


def test_a_program_past_the_memory_limit_dies_and_the_environment_lives(ada):
    ada.create("tight", memory="200M")
    assert as_root(ada, "tight", "print(len(b'x' * (100 << 20)))").stdout == f"{100 << 20}\n"
    greedy = ada.ssh("tight", "sudo python3 -c \"b'x' * (400 << 20)\"; echo $?")
    assert greedy.stdout == "137\n"
    assert ada.output("tight", "echo alive") == "alive"


def test_processes_are_limited(ada):
    ada.create("forks", memory="1G")
    program = (
        "import subprocess\n"
        "children = []\n"
        "try:\n"
        "    while len(children) < 1000: children.append(subprocess.Popen(['sleep', '60']))\n"
        "except BlockingIOError: pass\n"
        "for child in children: child.kill()\n"
        "print(len(children))"
    )
    assert 250 < int(as_root(ada, "forks", program).stdout) < 300


def test_a_full_disk_takes_no_more_and_still_stops_and_starts(lab, ada):
    machine = lab.machines[ada.create("full", disk="100M").machine]
    ada.output("full", "echo kept > notes")
    filling = ada.ssh("full", "sudo dd if=/dev/zero of=/big bs=1M count=300 conv=fsync")
    assert "No space left on device" in filling.stderr
    assert Path(machine.disks()[0], "changes.ext4").stat().st_size == 100 << 20

    ada.settle(ada.client.stop("full"))
    ada.settle(ada.client.start("full"))
    assert ada.output("full", "sudo rm /big && cat notes") == "kept"


def test_root_inside_has_no_way_to_the_machine(lab, ada):
    machine = lab.machines[ada.create("root").machine]
    for attempt in (
        "mount -t tmpfs none /mnt",
        "mknod /dev/disk b 7 0",
        "touch /.labyard/kit/x",
        "touch /.labyard/start/x",
        f"ls {machine.state_folder}",
        "ls /run/docker.sock",
    ):
        done = ada.ssh("root", f"sudo {attempt}")
        assert done.returncode not in (0, 127, 255), attempt
    assert ada.output("root", "sudo id -u") == "0"


@pytest.mark.parametrize("uid", [1000, 1553201121])
def test_the_owner_is_themselves_and_has_the_usual_tools(new_member, uid):
    person = new_member("first.last", uid=uid)
    person.create("me")
    assert person.output("me", "id -un; id -u; pwd; stat -c %u .").split() == [
        person.name,
        str(uid),
        f"/home/{person.name}",
        str(uid),
    ]
    person.output("me", "sudo true && python -m venv --help && git version && tmux -V && rsync -V")
