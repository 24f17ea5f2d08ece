"""Reboots, crashes and moves of a VM, each of which costs a boot."""

import os
import shutil

import pytest

from tests.support.lab import contents, graceful_stop
from tests.support.lab.drives import disk_file
from tests.support.lab.libvirtd import default_vm_image
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.vm_lab import SIZE, VmLab
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(900)]

BOOT_ID = "cat /proc/sys/kernel/random/boot_id"


@pytest.fixture(scope="module")
def vm_lab():
    """A separate lab, whose VM uses a catalog image by path."""
    with Sandbox() as sandbox, VmLab(sandbox, "small") as vm_lab:
        vm_lab.lab.admin.add_image("built", str(default_vm_image()))
        vm_lab.ada.create("vm", image="built", **SIZE)
        yield vm_lab
        vm_lab.lab.assert_no_errors_logged()


def test_an_open_shell_is_idle_and_typing_in_it_is_not(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")

    def is_idle():
        return ada.client.environment("vm").raw["idle"]

    with vm_lab.lab.hub.with_settings(leases={"idle_after": "30s"}), ada.shell("vm") as shell:
        until(is_idle, seconds=180)
        until(lambda: shell.answers() and not is_idle())


def test_a_reboot_from_inside_is_shown_and_keeps_the_labs_files(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    before = ada.output("vm", BOOT_ID)
    ada.ssh("vm", "sudo reboot")
    assert ada.until_state("vm", "starting")
    ada.until_state("vm", "running")
    assert ada.output("vm", BOOT_ID) != before
    assert ada.output("vm", "touch ~/again; cat /datasets/corpus/readme") == "hello"
    assert (vm_lab.home / "again").exists()


def test_a_vm_that_will_not_shut_down_is_switched_off_with_its_files_written(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    deaf = "sudo systemctl mask --runtime poweroff.target"
    slow_to_write = "sudo sysctl vm.dirty_writeback_centisecs=0"
    with vm_lab.machine.with_settings(stop_grace="3s"):
        ada.output("vm", f"{deaf}; {slow_to_write}; echo unsaved >/scratch/late")
        assert "after 3 s, and was switched off" in ada.settle(ada.client.stop("vm")).detail
    vm_lab.until_vms()
    vm_lab.running("vm")
    assert ada.output("vm", "cat /scratch/late") == "unsaved"


def test_a_vm_starts_with_a_disk_that_root_has_filled_and_with_bash_for_sh(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    # The journal would free space as it closes.
    fill = "rm -r /var/log/journal; systemctl restart systemd-journald; ln -sf bash /bin/sh; "
    fill += "fallocate -l 9G /scratch/a; cat /dev/zero >/scratch/b; sync; cat /dev/zero >/scratch/c"
    assert "No space left" in ada.ssh("vm", f"sudo sh -c '{fill}'").stderr
    assert ada.restart("vm").state == "running"
    assert ada.output("vm", "ls /var/lib/labyard/room; sudo rm /scratch/[abc]").split() == [*"234"]


def test_programs_in_tmux_ssh_sessions_and_pipelines_save_their_work(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    with graceful_stop.savers(ada, "vm") as files:
        assert ada.settle(ada.client.stop("vm")).detail == ""
    vm_lab.running("vm")
    graceful_stop.assert_saved(ada, "vm", files)


def test_a_vm_starts_without_a_free_inode(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    fill = "import itertools\nfor n in itertools.count(): open(f'/scratch/many/{n}', 'w').close()"
    ada.output("vm", "mkdir /scratch/many; sudo rm -rf /var/log/journal")
    assert "No space left" in ada.ssh("vm", "sudo python3", stdin=fill, timeout=800).stderr
    assert ada.until_notice("vm", "inodes")
    assert ada.restart("vm").state == "running"
    assert ada.ssh("vm", "sudo rm -r /scratch/many", timeout=800).returncode == 0


def test_a_vm_is_paused_before_the_drive_is_full_and_continues(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    written = contents.write(ada, "vm", "/scratch/before")
    with vm_lab.machine.with_settings(least_free_disk="1000T"):
        ada.until_notice("vm", "is paused")
        assert "paused" in vm_lab.machine.host.run("virsh", "list").stdout
        until(
            lambda: any(
                '"ada/vm" is paused' in notice.subject for notice in vm_lab.lab.admin.notices()
            )
        )
    assert contents.read(ada, "vm", written) == written


def test_a_vms_disk_is_rescued_when_deleted_and_repaired_when_damaged(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    written, file = contents.write(ada, "vm", "/scratch/thesis"), disk_file(vm_lab.lab, ada, "vm")
    file.unlink()
    assert "nothing is lost" in ada.until_notice("vm", "was deleted")
    with vm_lab.machine.agent.frozen():
        file.unlink()
        shutil.rmtree(vm_lab.machine.state_folder / "in-use")
    assert "was rescued" in ada.until_state("vm", "stopped").detail
    with file.open("r+b") as opened:
        # Its table of reference counts is lost, and QEMU has marked it as corrupt.
        table = int.from_bytes(os.pread(opened.fileno(), 8, 48))
        os.pwrite(opened.fileno(), bytes(512), table)
        os.pwrite(opened.fileno(), b"\2", 79)
    vm_lab.running("vm")
    ada.until_notice("vm", "has repaired it")
    assert contents.read(ada, "vm", written) == written


def test_the_loss_of_a_file_server_is_told_and_a_crash_of_the_kernel_too(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    with ada.shell("vm") as shell:
        print("cd /; sudo -i", file=shell.stdin, flush=True)
        assert shell.answers()
        for server in vm_lab.processes("virtiofsd"):
            server.kill()
        assert "Stop and start" in ada.until_notice("vm", "Your home is not mounted")
        print("echo c >/proc/sysrq-trigger", file=shell.stdin, flush=True)
        assert "kernel crashed" in ada.until_state("vm", "stopped").detail
    assert "Kernel panic" in ada.client.boot_log("vm")


def test_a_vm_comes_back_with_its_files_after_a_power_cut(vm_lab):
    ada, machine, _ = vm_lab.ada, vm_lab.machine, vm_lab.running("vm")
    ada.output("vm", "echo thesis >/scratch/mine; sync")
    machine.host.power_off()
    machine.power_on()
    until(lambda: [notice for notice in ada.client.notices() if "starts again" in notice.text], 240)
    ada.until_state("vm", "running")
    assert len(vm_lab.instances("vm")) == 1
    assert ada.output("vm", "cat /scratch/mine") == "thesis"


def test_a_vm_moves_off_a_drained_machine_with_its_image_and_without_scratch(vm_lab):
    ada, old, new = vm_lab.ada, vm_lab.machine, vm_lab.lab.machines["small"]
    vm_lab.running("vm")
    ada.output("vm", "echo mine | sudo tee /opt/mine /scratch/cache")
    new.add_libvirt(with_image=False)
    until(lambda: vm_lab.lab.admin.machines()[1].vms)
    vm_lab.lab.until_online()
    vm_lab.lab.admin.change_machine(old.name, drained=True)
    moved = ada.settle(ada.client.resize("vm", memory="640M", move_scratch=False, restart=True))
    assert (moved.state, moved.machine) == ("running", "small")
    said = ada.output(
        "vm", "cat /opt/mine; ls /scratch; free -m | awk '/Mem/ { print ($2 > 550) }'"
    )
    assert said.split() == ["mine", "1"]
    until(lambda: not old.disks())
