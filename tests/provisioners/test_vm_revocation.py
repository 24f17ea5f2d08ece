"""Access that is taken away ends in a VM too."""

import pytest

from tests.support.lab import background
from tests.support.lab.members import Member
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.vm_lab, pytest.mark.slow, pytest.mark.timeout(1800)]


@pytest.fixture
def dataset(vm_lab, request):
    """The name of a new dataset that ada may write to."""
    name = f"d{request.node.location[1]}"
    (file := vm_lab.folder(name, 0o777) / "readme").write_text("hello")
    file.chmod(0o666)
    vm_lab.running("vm")
    vm_lab.lab.admin.add_dataset(name, str(file.parent), writers=["ada"])
    until(lambda: vm_lab.ada.ssh("vm", f"cat /datasets/{name}/readme").stdout == "hello")
    vm_lab.ada.output("vm", "sudo rm -f /tmp/*.ready /tmp/*.saved")
    return name


def test_writers_and_then_readers_of_a_dataset_end_and_the_vm_keeps_running(vm_lab, dataset):
    ada, admin, path = vm_lab.ada, vm_lab.lab.admin, f"/datasets/{dataset}"
    background.start(ada, "vm", "writer", f"file = open('{path}/readme', 'a')")
    background.start(ada, "vm", "reader", f"os.chdir('{path}')", launch="sudo setsid -f {}")
    background.start(ada, "vm", "neighbour", "file = open('/datasets/corpus/readme')")

    admin.change_dataset(dataset, writers=[])
    assert "were ended: writer." in ada.until_notice("vm", f'write to the dataset "{dataset}".')
    until(lambda: ada.ssh("vm", f"cat {path}/readme").stdout == "hello")
    assert "Read-only" in ada.ssh("vm", f"sudo touch {path}/new").stderr
    assert background.running(ada, "vm", {"writer", "reader"}) == {"reader"}

    ada.output("vm", f"sudo mount --bind {path} /mnt")
    admin.remove_dataset(dataset)
    assert "were ended: reader." in ada.until_notice("vm", f'dataset "{dataset}" has been removed')
    assert background.running(ada, "vm", {"reader", "neighbour"}) == {"neighbour"}
    assert background.saved(ada, "vm") == {"writer", "reader"}
    assert ada.ssh("vm", "cat /mnt/readme").returncode == 1


def test_a_guests_programs_end_with_the_share(vm_lab):
    vm_lab.running("vm")
    ada, bob = vm_lab.ada, Member(vm_lab.lab, "bob", in_directory=True)
    vm_lab.lab.admin.change_dataset("results", writers=["ada", "bob"])
    with bob.client:
        ada.client.share("vm", "bob", understood=True)
        background.start(ada, "vm", "owner")
        background.start(bob, "ada+vm", "by-setsid", launch="env -i setsid -f {}")
        background.start(bob, "ada+vm", "by-sudo", launch="sudo env -i setsid -f {}")
    vm_lab.machine.agent.end()
    ada.client.unshare("vm", "bob")
    vm_lab.lab.admin.change_dataset("results", writers=["ada"])
    vm_lab.machine.start_agent()
    background.until_only(ada, "vm", {"owner"}, of={"by-setsid", "by-sudo"})
    assert "by-setsid, by-sudo" in ada.until_notice("vm", 'The share with "bob" has ended.')


def test_a_vm_that_does_not_let_go_of_a_dataset_is_stopped(vm_lab, dataset):
    background.start(vm_lab.ada, "vm", "holder", f"file = open('/datasets/{dataset}/readme')")
    vm_lab.ada.output("vm", "sudo systemctl stop labyard-reporter")
    vm_lab.lab.admin.remove_dataset(dataset)
    stopped = vm_lab.ada.until_state("vm", "stopped")
    assert "may no longer read it. The environment was stopped" in stopped.detail
    vm_lab.running("vm")
