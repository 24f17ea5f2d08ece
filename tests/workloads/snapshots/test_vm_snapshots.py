"""Snapshots of a real VM, under QEMU's emulation."""

import pytest

from tests.support.lab.snapshots import labyard, store_bytes
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.vm_lab, pytest.mark.slow, pytest.mark.timeout(1800)]

HOST_KEY = "ssh-keyscan -t ed25519 127.0.0.1 2>/dev/null | cut -d' ' -f3"
BOOT_ID = "cat /proc/sys/kernel/random/boot_id"
CHECKSUMS = "cd /scratch && sha256sum *"


def test_a_running_vm_is_copied_cloned_and_restored(vm_lab):
    ada, _ = vm_lab.ada, vm_lab.running("vm")
    ada.output("vm", "sudo rm -rf /scratch/* && head -c 100M /dev/urandom >/scratch/large")
    labyard(ada, "snapshots", "create", "vm", "first")
    before, boot, key = store_bytes(vm_lab.lab), *ada.output("vm", f"{BOOT_ID}; {HOST_KEY}").split()

    # These writes are still in the guest's memory when the snapshot is asked for.
    ada.output("vm", "head -c 10M /dev/urandom >/scratch/small")
    labyard(ada, "snapshots", "create", "vm", "good")
    assert 10 << 20 < store_bytes(vm_lab.lab) - before < 60 << 20
    good = ada.output("vm", CHECKSUMS)
    assert ada.output("vm", f"rm /scratch/large; {BOOT_ID}") == boot

    labyard(ada, "snapshots", "restore", "vm", "good", "--yes")
    ada.settle(ada.client.start("vm"))
    assert ada.output("vm", CHECKSUMS) == good
    assert ada.output("vm", HOST_KEY) == key
    ada.output("vm", "rm /scratch/*")
    ada.settle(ada.client.stop("vm"))

    [kept] = {snapshot.name for snapshot in ada.client.snapshots("vm")} - {"first", "good"}
    ada.settle(ada.client.create("copy", from_=f"vm@{kept}"))
    assert ada.output("copy", CHECKSUMS) == good.splitlines()[1]
    assert ada.output("copy", HOST_KEY) != key
    ada.settle(ada.client.delete("copy", purge=True))


def test_a_mirror_that_a_killed_agent_has_left_is_ended(vm_lab):
    ada, machine, _ = vm_lab.ada, vm_lab.machine, vm_lab.running("vm")
    ada.output("vm", "head -c 100M /dev/urandom >/scratch/large; sync")
    mirrors = machine.state_folder / "vm-mirrors"
    asked = ada.client.create_snapshot("vm", "interrupted", wait=False)
    until(lambda: any(mirrors.glob("*/*")))
    machine.agent.end()
    machine.start_agent()
    assert ada.client.wait_for_snapshot(asked).state == "ready"
    assert list(mirrors.glob("*")) == []
    assert ada.output("vm", "rm /scratch/large; sync; echo works") == "works"
