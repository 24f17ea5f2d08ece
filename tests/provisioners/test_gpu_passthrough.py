"""GPU passthrough for VMs, on fake PCI devices and with libvirt's own checks."""

import subprocess
import uuid
from ipaddress import IPv4Address
from pathlib import Path

import pytest

from backend.protocol.gpus import Card, GpuReport
from backend.protocol.messages import DesiredStart, Owner
from backend.protocol.spec import Spec
from backend.provisioners.firewall.rules import Guest
from backend.provisioners.interface import ProvisionError
from backend.provisioners.libvirt import domain, passthrough
from backend.provisioners.libvirt.passthrough import NOT_RETURNED, Passthrough
from backend.provisioners.libvirt.start_folder import StartFolder

pytestmark = pytest.mark.system

GPU, SOUND, BRIDGE, DISKS = "0000:3b:00.0", "0000:3b:00.1", "0000:3a:01.0", "0000:3c:00.0"
A = Card(uuid="GPU-a", model="A100", memory_bytes=1, pci_address=GPU, minor=250, use_percent=3)
B = Card(uuid="GPU-b", model="T4", memory_bytes=1, pci_address="0000:af:00.0")


class Machine:
    def __init__(self, folder):
        self._folder, self.lent = folder, set()
        self.add(BRIDGE, "0x060400", 1)
        self.add(GPU, "0x030200", 1)
        self.add(SOUND, "0x040300", 1)
        self.add(B.pci_address, "0x030200", 2)
        self.bind("nvidia")
        self.start_agent()

    def start_agent(self, allowed=("gpu-A",)):
        self.cards = Passthrough(allowed, self._folder / "cards.json", lambda: self.lent)

    def add(self, address, kind, group):
        device, members = self._folder / address, self._folder / f"group{group}/devices"
        for folder in (device, members):
            folder.mkdir(parents=True, exist_ok=True)
        (device / "class").write_text(kind)
        (device / "iommu_group").symlink_to(members.parent)
        (members / address).symlink_to(device)

    def bind(self, driver):
        (self._folder / driver).mkdir(exist_ok=True)
        (link := self._folder / GPU / "driver").unlink(missing_ok=True)
        link.symlink_to(self._folder / driver)

    def reports(self, *seen):
        found = self.cards.annotate(self.cards.record(GpuReport(found=seen))).found
        return {card.uuid: (card.for_vms, card.problem) for card in found}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(passthrough, "PCI", tmp_path)
    return Machine(tmp_path)


def test_only_allowed_gpus_are_passed_through_with_their_whole_iommu_group(machine):
    assert machine.reports(A, B) == {"GPU-a": (True, ""), "GPU-b": (False, "")}
    assert machine.cards.devices(["GPU-a"]) == [GPU, SOUND]
    with pytest.raises(ProvisionError, match="do not give the GPU GPU-b"):
        machine.cards.devices(["GPU-b"])
    machine.start_agent(allowed=())
    assert machine.reports(A, B)["GPU-a"] == (False, "")


def test_a_gpu_that_shares_its_iommu_group_with_another_device_is_not_passed_through(
    machine, tmp_path
):
    machine.add(DISKS, "0x010802", 1)
    assert machine.reports(A) == {"GPU-a": (False, "")}
    assert machine.cards.problems() == [
        f"A100 (GPU-a) cannot go to a VM: its IOMMU group also holds {DISKS}."
    ]
    (tmp_path / GPU / "iommu_group").unlink()
    with pytest.raises(ProvisionError, match="IOMMU is off"):
        machine.cards.devices(["GPU-a"])


def test_a_gpu_that_drives_a_display_is_not_passed_through(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(passthrough, "MODESET", tmp_path / "modeset")
    (tmp_path / GPU / "drm").mkdir()
    for value, may_go in (("N", True), ("Y", False)):
        (tmp_path / "modeset").write_text(f"{value}\n")
        assert machine.reports(A) == {"GPU-a": (may_go, "")}


def test_a_passed_through_gpu_is_not_missing_and_is_offered_again_once_it_is_back(machine):
    machine.reports(A)
    machine.lent.add("GPU-a")
    machine.bind("vfio-pci")
    machine.start_agent()
    assert machine.reports() == {"GPU-a": (True, "")}

    machine.lent.clear()
    assert machine.reports() == {"GPU-a": (True, NOT_RETURNED)}
    # Also where the driver's last answer is from before the VM took it.
    assert machine.reports(A) == {"GPU-a": (True, NOT_RETURNED)}
    machine.bind("nvidia")
    assert machine.reports() == {}
    assert machine.reports(A) == {"GPU-a": (True, "")}


def test_whoever_holds_a_gpu_open_is_named(machine, tmp_path, monkeypatch):
    machine.reports(A)
    monkeypatch.setattr(passthrough, "DEVICES", tmp_path)
    monkeypatch.setattr(passthrough, "_PAUSES", [0])
    with (tmp_path / "nvidia250").open("w"), pytest.raises(ProvisionError) as refusal:
        machine.cards.devices(["GPU-a"])
    assert f"{Path('/proc/self/comm').read_text().strip()} on the machine" in str(refusal.value)


def described(accelerator, devices):
    spec = Spec(cpu_millis=3000, memory_bytes=1 << 30, disk_bytes=1, kind="vm")
    owner = Owner(name="o'<b>&\x01", uid=1000, gid=1000)
    order = DesiredStart.model_construct(id=uuid.uuid4().hex, name="x", owner=owner, spec=spec)
    folder = StartFolder(Path("/run/libvirt/labyard-01234567", order.id))
    guest = Guest("lyv0123456-2", "52:54:00:00:f0:02", IPv4Address("192.168.240.2"))
    shares = ["home", "datasets"]
    parts = domain.Parts(accelerator, [4, 5], "qcow2", "labyardv0123456", guest, shares, devices)
    return folder, domain.describe(order, folder, parts)


def check(*command, stdin):
    return subprocess.run(command, input=stdin, capture_output=True, text=True)


@pytest.mark.parametrize("accelerator", ["kvm", "tcg"])
def test_the_xml_fits_libvirts_schema(accelerator):
    schema = ["xmllint", "--noout", "--relaxng", "/usr/share/libvirt/schemas/domain.rng", "-"]
    _, xml = described(accelerator, [GPU, SOUND])
    assert xml.count('<address domain="0x0000" bus="0x3b" slot="0x00" function="0x') == 2
    assert check(*schema, stdin=xml).stderr == "- validates\n"
    assert check(*schema, stdin=xml.replace("0x3b", "0x3bb")).returncode


def test_the_apparmor_profile_of_a_vm_covers_all_its_files():
    folder, xml = described("kvm", [])
    helper = ["/usr/lib/libvirt/virt-aa-helper", "--create", "--dryrun", "--uuid"]
    done = check(*helper, f"libvirt-{uuid.UUID(folder.id)}", stdin=xml)
    rules = done.stdout + done.stderr
    assert done.returncode == 0, rules
    for file in (folder.disk, folder.base, folder.seed, folder.console, folder.channel):
        assert f'"{file}" r' in rules
    assert f'"/run/libvirt/**/{folder.socket_of("home").name}" rw' in rules
