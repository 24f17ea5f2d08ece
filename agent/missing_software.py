"""Lists the software that this machine lacks, each with the command that installs it.

It needs neither root nor a lab. `labyard-agent doctor` reports the list. `labyard doctor` runs this
module as a program, because the client cannot import the agent.
"""

import os
import platform
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from backend import restic_version
from backend.provisioners.docker import apparmor, safe_root
from backend.provisioners.programs import PATH

_OLDEST_KERNEL = (5, 14)
_REQUIRED_PACKAGES = {"mkfs.ext4": "e2fsprogs", "nft": "nftables", "ip": "iproute2"}
_NVIDIA_DRIVER = Path("/proc/driver/nvidia/version")


class Missing(NamedTuple):
    topic: str
    text: str
    is_required: bool = True


def find() -> Iterator[Missing]:
    if safe_root.kernel_version() < _OLDEST_KERNEL:
        yield Missing("kernel", f"Linux {platform.release()} is too old. Install 5.19 or later.")
    if not Path("/dev/loop-control").exists():
        yield Missing("kernel", "The kernel has no loop devices for disks. Run: sudo modprobe loop")
    if not (_has("dockerd") or os.environ.get("DOCKER_HOST") or Path("/run/docker.sock").exists()):
        yield Missing("docker", f"Docker is missing. {_install('docker.io')}")
    for program, package in _REQUIRED_PACKAGES.items():
        if not _has(program):
            yield Missing("programs", f"{program} is missing. {_install(package)}")
    if problem := restic_version.problem(restic_version.installed()):
        yield Missing("programs", f"No snapshot can be taken or restored here. {problem}")
    if _NVIDIA_DRIVER.exists() and not _has("nvidia-container-runtime-hook"):
        yield Missing(
            "gpus",
            "The NVIDIA Container Toolkit is missing, so containers get no GPU. Add NVIDIA's apt "
            f"repository. {_install('nvidia-container-toolkit')} && sudo systemctl restart docker",
        )
    yield from _optional()


def _optional() -> Iterator[Missing]:
    if apparmor.is_enabled() and not apparmor.has_parser():
        text = "apparmor_parser is missing, so containers run without a profile."
        yield Missing("apparmor", f"{text} {_install('apparmor')}", is_required=False)
    if not _has("lxcfs"):
        text = "lxcfs is missing, so `free` and `top` in a container show the whole machine."
        yield Missing("lxcfs", f"{text} {_install('lxcfs')}", is_required=False)
    if not _has("mmdebstrap"):
        text = "mmdebstrap is missing. Without a registry, the default image cannot be built."
        yield Missing("image", f"{text} {_install('mmdebstrap')}", is_required=False)


def _has(program: str) -> bool:
    return shutil.which(program, path=PATH) is not None


def _install(package: str) -> str:
    return f"Run: sudo apt install {package}"


if __name__ == "__main__":
    for missing in find():
        print(missing.text)
