"""The agent's periodic checks of its machine."""

import os
import subprocess
import sys
from ipaddress import IPv4Address
from types import SimpleNamespace
from unittest.mock import Mock

import psutil
import pytest

from agent.periodic import gpus as gpu_monitor
from agent.periodic import mount_checks, schedule, usage
from agent.periodic.gpus import GpuMonitor
from backend.protocol.gpus import GpuReport as Found
from backend.protocol.gpus import Outsider
from backend.protocol.messages import DesiredState
from backend.protocol.quantities import GIB
from backend.protocol.usage import Usage
from backend.provisioners.docker import gpus as for_containers
from backend.provisioners.host import Alarms, Drive, GpuFacts
from backend.provisioners.interface import ProvisionError
from backend.provisioners.isolation import NO_ANSWER
from backend.settings import MachineSettings
from tests.support.lab.fake_gpus import FakeGpus, gpu
from tests.support.lab.waiting import until


@pytest.fixture
def cards(tmp_path, monkeypatch):
    cards = FakeGpus(tmp_path)
    for name, value in cards.variables.items():
        monkeypatch.setenv(name, value)
    return cards


@pytest.fixture
def look(cards):
    def look(*present, **machine):
        cards.become(*present, **machine)
        return GpuMonitor(lambda _: set(), {}).check()

    return look


def test_nvml_without_a_driver_is_not_an_error():
    assert GpuMonitor(None, {}).check().problem == ""


def test_a_gpu_query_that_outlives_its_agent_logs_nothing():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as unread:
        command = [sys.executable, "-m", "agent.nvml"]
        assert subprocess.run(command, stdout=unread, stderr=subprocess.PIPE).stderr == b""


def test_gpus_are_listed_with_their_instances_and_their_health(look):
    found = look(
        gpu("GPU-a", busy=40),
        gpu("GPU-b", 81920, instances=[gpu("MIG-1", 9728, busy=None), gpu("MIG-2", 9728)]),
        gpu("GPU-c", errors=2),
        gpu("GPU-d", model="NVML_ERROR_GPU_IS_LOST"),
        "NVML_ERROR_UNKNOWN",
    ).found
    a, b, first, _, c, d = found
    assert (a.uuid, a.memory_bytes, a.capability, a.use_percent) == (
        "GPU-a",
        23034 << 20,
        "8.6",
        40,
    )
    assert (b.is_split, first.parent, first.minor, first.use_percent) == (True, "GPU-b", 1, None)
    assert [item.uuid for item in found if item.problem] == [c.uuid, d.uuid]


def test_gpu_memory_reserved_by_the_driver_does_not_count_as_used(look):
    [idle] = look(gpu("GPU-a", reserved_mib=500)).found
    assert (idle.memory_bytes, idle.used_memory_bytes) == (23034 << 20, 0)


@pytest.mark.parametrize("error", ["FUNCTION_NOT_FOUND", "ARGUMENT_VERSION_MISMATCH"])
def test_a_driver_that_does_not_report_reserved_memory_still_offers_its_gpus(look, error):
    [idle] = look(gpu("GPU-a", reserved_mib=500), memory_v2=f"NVML_ERROR_{error}").found
    assert (idle.memory_bytes, idle.used_memory_bytes, idle.problem) == (23034 << 20, 500 << 20, "")


def test_a_driver_of_another_version_is_a_problem_and_not_an_empty_machine(look):
    assert (
        "version mismatch" in look(gpu("GPU-a"), init="NVML_ERROR_LIB_RM_VERSION_MISMATCH").problem
    )
    assert look(init="NVML_ERROR_LIBRARY_NOT_FOUND") == Found()


@pytest.mark.parametrize(
    ("kinds", "mib", "counts"), [("C", 1, 1), ("G", 9000, 0), ("CG", 300, 0), ("CG", 9000, 1)]
)
def test_only_compute_processes_mark_a_gpu_as_taken(look, kinds, mib, counts):
    [found] = look(gpu("GPU-a", processes=[{"pid": os.getpid(), "kinds": kinds, "mib": mib}])).found
    assert len(found.outsiders) == counts


def test_docker_is_told_of_the_leased_gpus_devices_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setattr(for_containers, "DEVICES", tmp_path)
    own = {"A": ("nvidia0",), "B": ("nvidia1", "nvidia-caps/nvidia-cap21")}
    (tmp_path / "nvidia-caps").mkdir()
    for name in ("nvidiactl", "nvidia-caps/nvidia-cap30", *own["A"], *own["B"]):
        (tmp_path / name).touch()
    known = {uuid: GpuFacts(devices, True, "570", "12.8") for uuid, devices in own.items()}
    devices = [entry.split(":")[1] for entry in for_containers.for_docker(["B"], known)["devices"]]
    assert devices == ["/dev/nvidiactl", "/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap21"]


def test_a_mig_instance_has_its_gpus_device_and_two_of_its_own(cards, tmp_path):
    table = "config 1\ngpu0/gi2/access 21\ngpu1/gi1/access 147\ngpu1/gi2/access 156\n"
    (tmp_path / "minors").write_text(f"{table}gpu1/gi2/ci0/access 157\ngpu1/gi2/ci1/access 158\n")
    split = gpu("GPU-b", instances=[gpu("MIG-1", gpu_instance=2)])
    cards.become(gpu("GPU-a"), split)
    program = "import sys; from agent import nvml; nvml.MIG_MINORS = nvml.Path(sys.argv[2]); "
    program += "print(*nvml.query()['found'][-1]['devices'])"
    shown = subprocess.check_output(
        [sys.executable, "-c", program, "agent.nvml", tmp_path / "minors"]
    )
    assert shown.split() == [b"nvidia1", b"nvidia-caps/nvidia-cap156", b"nvidia-caps/nvidia-cap157"]


def test_gpus_are_withdrawn_only_after_two_timeouts(cards, monkeypatch):
    cards.become(gpu("GPU-a"))
    healthy = (monitor := GpuMonitor(None, {})).check()
    cards.become(gpu("GPU-a"), seconds=600)
    with monkeypatch.context() as patch:
        patch.setattr(gpu_monitor, "SECONDS_TO_ANSWER", 0.01)
        assert monitor.check(is_urgent=True) == healthy
        assert monitor.check(is_urgent=True).problem == "its driver does not answer"
    cards.become(gpu("GPU-a"))
    until(lambda: monitor.check(is_urgent=True) == healthy)


def test_a_slow_driver_is_asked_less_often_unless_a_vm_returns_a_gpu(cards, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(gpu_monitor, "time", clock)
    cards.become(gpu("GPU-a", busy=1), seconds=0.25)
    (monitor := GpuMonitor(None, {})).check()
    cards.become(gpu("GPU-a", busy=2))
    clock.monotonic = lambda: 0.99
    assert monitor.check().found[0].use_percent == 1
    assert monitor.check(is_urgent=True).found[0].use_percent == 2


def test_the_cdi_spec_is_renewed_when_a_gpu_appears_or_has_another_number(
    cards, tmp_path, monkeypatch
):
    (spec := tmp_path / "nvidia.yaml").touch()
    monkeypatch.setattr(gpu_monitor, "CDI_SPEC", spec)
    monkeypatch.setattr(gpu_monitor, "run", run := Mock())
    monitor, renewals = GpuMonitor(None, {}), []
    for present in ("ab", "ab", "a", "ab", "ba"):
        cards.become(*(gpu(f"GPU-{name}") for name in present))
        monitor.check(is_urgent=True)
        renewals.append(run.call_count)
    assert renewals == [1, 1, 1, 2, 3]
    assert run.call_args.args == ("systemctl", "restart", "nvidia-cdi-refresh.service")


@pytest.mark.parametrize(("vm_cards", "named"), [((), "GPU-b,GPU-c"), (("gpu-c",), "GPU-b")])
def test_doctor_asks_for_persistence_mode_except_on_gpus_for_vms(cards, vm_cards, named):
    cards.become(gpu("GPU-a"), gpu("GPU-b", persistence=0), gpu("GPU-c", persistence=0))
    program = "from agent.doctor import *; "
    program += f"check_gpus(Report(), MachineSettings(vm_cards={vm_cards}))"
    shown = subprocess.check_output([sys.executable, "-c", program, "doctor"], text=True)
    assert "NVIDIA driver 570.86.15, for CUDA 12.8, finds 3." in shown
    assert shown.endswith(f"nvidia-smi -pm 1 -i {named}\n")


@pytest.mark.parametrize("stated", [False, True])
def test_only_sustained_outside_use_beyond_the_reserve_reduces_capacity(monkeypatch, stated):
    now = {"time": 0, "busy": 0}
    monkeypatch.setattr(usage, "time", SimpleNamespace(monotonic=lambda: now["time"]))
    monkeypatch.setattr(usage, "_busy_seconds", lambda: now["busy"])
    monkeypatch.setattr(
        psutil, "virtual_memory", lambda: SimpleNamespace(total=100 * GIB, available=50 * GIB)
    )
    offer = SimpleNamespace(
        found_cpus=10, cpu_millis=9000, found_memory_bytes=100 * GIB, memory_bytes=90 * GIB
    )
    use = usage.OutsideUse(
        MachineSettings(cpus=9, memory="90G") if stated else MachineSettings(), offer
    )

    def after(seconds, busy_cpus):
        for _ in range(seconds // 10):
            now.update(time=now["time"] + 10, busy=now["busy"] + 10 * busy_cpus)
            found = use.check([Usage(cpu_millis=2000, memory_bytes=20 * GIB)])
        return found.cpu_millis, found.taken_cpu_millis, found.taken_memory_bytes // GIB

    assert after(400, 2) == (0, 0, 0 if stated else 20)
    assert after(60, 6)[:2] == (4000, 0)
    assert after(300, 6)[:2] == (4000, 0 if stated else 3000)
    assert after(100, 2)[:2] == (0, 0)


def test_a_name_that_is_cut_inside_a_letter_can_be_reported():
    outsider = Outsider(
        pid=1, account="a", program=os.fsdecode("обучение".encode()[:15]), memory_bytes=1
    )
    assert "обучени?" in outsider.model_dump_json()


@pytest.mark.parametrize(
    ("problem", "dead"), [("Stale file handle", 1), (f"{NO_ANSWER} within 1 s", 2)]
)
def test_only_a_timeout_marks_the_other_mounts_of_the_same_server(monkeypatch, problem, dead):
    def fail(*_, **__):
        raise ProvisionError(problem)

    row = "1 0 0:50 / {0} rw - nfs4 nas:{0} rw\n"
    mounted = mount_checks.kernel.parse_mounts((row.format("/a") + row.format("/home")).encode())
    monkeypatch.setattr(mount_checks.kernel, "mounts", lambda: mounted)
    monkeypatch.setattr(mount_checks, "run_isolated", fail)
    trying = mount_checks.MountChecks(1, lambda: None)
    assert len(until(lambda: trying.advance(DesiredState(lab_id="0" * 32), set()))) == dead


def test_a_report_asks_the_kernel_nothing_about_the_network(tmp_path, monkeypatch):
    """While many containers start, the kernel may answer later than the offline timeout."""
    addresses, underlay = Mock(return_value=(IPv4Address("192.0.2.7"),)), Mock(return_value=None)
    monkeypatch.setattr(schedule.routes, "own_addresses", addresses)
    vms = Mock(
        support=Mock(vms=None), passthrough=Mock(annotate=lambda found: found, problems=tuple)
    )
    monkeypatch.setattr(schedule.routes, "find_underlay", underlay)
    host = Mock(settings=MachineSettings(), drive=Drive(tmp_path, GIB), alarms=Alarms())
    host.advice, host.machine_id = {}, "0" * 32
    rounds = schedule.PeriodicTasks(Mock(), vms, Mock(), host, Mock(), Mock())
    addresses.side_effect = underlay.side_effect = TimeoutError
    assert rounds.results()["surroundings"].addresses == (IPv4Address("192.0.2.7"),)
