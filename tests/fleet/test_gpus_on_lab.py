"""Real Docker, a stand-in for NVML, and a stand-in for NVIDIA's hook."""

import shutil
from contextlib import closing
from pathlib import Path

import psutil
import pytest

from backend.provisioners.docker import default_image
from labyard import Refused
from tests.support.lab.fake_gpus import gpu
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(1)


@pytest.fixture
def large(lab):
    large = lab.machines["large"]
    yield large
    large.cards.become(*large.cards.usual)
    until(lambda: not any(gpu["problem"] or gpu["outsiders"] for gpu in seen(lab).cards))


def seen(lab):
    return next(machine for machine in lab.admin.machines() if machine.name == "large")


def inner_pid(process):
    """Return a process id as seen from inside the test host."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("NSpid:")[2].split()[1])


def test_exactly_the_leased_gpus_go_to_docker_and_the_disk_goes_on_to_others(ada, bob, large):
    ada.create("train", gpus=1)
    bob.create("train", gpu_memory="24 GB")
    driver = "nvidia-smi; echo $NVIDIA_VISIBLE_DEVICES; head -c4 ${LD_LIBRARY_PATH}/libcuda.so.1"
    assert ada.output("train", driver).split() == ["GPU-b", "GPU-b", "\x7fELF"]
    assert bob.output("train", "nvidia-smi") == "GPU-a"
    with pytest.raises(Refused, match='"large" has no GPU free'):
        bob.client.create("more", gpus=1)

    ada.output("train", "echo weights > model")
    ada.settle(ada.client.stop("train"))
    bob.settle(bob.client.stop("train"))
    bob.create("small", gpus=1)
    ada.settle(ada.client.start("train"))
    assert ada.output("train", "nvidia-smi; cat model; ls /usr/lib64/*cuda* || true").split() == [
        "GPU-a",
        "weights",
    ]
    ada.settle(ada.client.stop("train"))
    bob.settle(bob.client.stop("small"))
    bob.create("both", gpus=2)
    assert bob.output("both", "nvidia-smi") == "GPU-b,GPU-a"


def test_an_environment_without_a_gpu_gets_none_whatever_its_image_says(lab, ada, large):
    with closing(large.dockerd.api()) as api:
        container = api.create_container(default_image.NAME, "true")
        api.commit(container, "cuda", "1", changes=["ENV NVIDIA_VISIBLE_DEVICES=all"])
        lab.add_to_catalog("cuda:1")
        api.remove_container(container)
        ada.create("x", cpus=8, image="cuda:1")
        details = api.inspect_container(large.dockerd.containers("labyard.machine")[0])
    assert not details["HostConfig"]["DeviceRequests"]
    assert details["Config"]["Env"] == ["NVIDIA_VISIBLE_DEVICES=void"]
    assert ada.output("x", "echo $NVIDIA_VISIBLE_DEVICES /dev/nvidia*") == "void /dev/nvidia*"


def test_an_outside_process_marks_a_gpu_as_taken_but_a_desktop_or_its_holder_does_not(
    lab, ada, bob, large
):
    shutil.copy(shutil.which("sleep"), large.host.folder / "Xorg")
    desktop = large.host.spawn("desktop", large.host.folder / "Xorg", "999")
    outsider = large.host.spawn("outsider", "sleep", "999")
    drawing = {"pid": inner_pid(desktop.process), "mib": 2000, "kinds": "CG"}
    computing = {"pid": inner_pid(outsider.process), "mib": 5000, "kinds": "C"}
    large.cards.become(
        gpu("GPU-a", processes=[drawing]), gpu("GPU-b", 12288, processes=[computing])
    )
    until(lambda: seen(lab).free_gpus == 1)
    assert f"root runs sleep (PID {computing['pid']})" in " ".join(seen(lab).warnings)
    assert "sleep" not in str([machine.raw for machine in bob.client.machines()])

    ada.create("x", gpus=1)
    assert ada.output("x", "setsid -f sleep 998 &>/dev/null; nvidia-smi") == "GPU-a"
    inside = {process.pid for process in psutil.Process(large.host.pid).children(recursive=True)}
    everyone = psutil.process_iter(["cmdline"])
    [own] = [p for p in everyone if p.pid in inside and p.info["cmdline"] == ["sleep", "998"]]
    training = {"pid": inner_pid(own), "mib": 9000, "kinds": "C"}
    large.cards.become(gpu("GPU-a", busy=93, processes=[training]), gpu("GPU-b", 12288))
    until(lambda: ada.client.environment("x").cards[0]["use_percent"] == 93)
    assert ada.client.environment("x").notices == []
    assert "93% busy, 8.78G of 22.49G" in ada.labyard("show", "x").stdout
    desktop.end()
    outsider.end()


@pytest.mark.parametrize(
    "device", ["nvidia1", pytest.param("nvidia-caps/nvidia-cap21", marks=pytest.mark.slow)]
)
def test_gpus_that_a_container_has_lost_are_shown(ada, large, device):
    large.cards.become(gpu("GPU-a"), gpu("GPU-b", 12288, given=["/dev/nvidia1", f"/dev/{device}"]))
    ada.create("x", gpus=1)
    [container] = large.dockerd.containers("labyard.machine")
    # A reload of systemd takes the right to the device. The stand-in's is one that all containers
    # have, so it is swapped for one that none has.
    with closing(large.dockerd.api()) as api:
        node = f"/proc/{api.inspect_container(container)['State']['Pid']}/root/dev/{device}"
    large.host.run("sh", "-c", f"rm {node} && mknod {node} c 195 0")
    assert ada.until_notice("x", "can no longer open this environment's GPUs")
