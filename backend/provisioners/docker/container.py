"""Describes a start to Docker, and reads it back from Docker's list."""

from collections.abc import Sequence
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import docker
from docker.types import LogConfig, Mount

from backend.protocol.messages import DesiredStart, Endpoint
from backend.protocol.spec import Spec
from backend.provisioners import mounts
from backend.provisioners.docker import (
    apparmor,
    bootstrap_tools,
    dev_tools,
    gpus,
    seccomp,
    start_files,
)
from backend.provisioners.docker.isolated.layout import DISK
from backend.provisioners.host import Host
from backend.provisioners.inside.files import SSH_PORT
from backend.provisioners.interface import Instance

MACHINE_LABEL = "labyard.machine"
START_LABEL = "labyard.start"

# The network namespace belongs to the machine, so root inside needs this to open a low port.
_SYSCTLS = {"net.ipv4.ip_unprivileged_port_start": "0"}
if Path("/proc/sys/net/ipv6").exists():
    _SYSCTLS["net.ipv6.conf.all.disable_ipv6"] = "1"  # The firewall handles only IPv4.
# For FUSE, and for the networks of nested containers.
_FOR_NESTING = ("/dev/fuse", "/dev/net/tun")
_CPU_PERIOD = 100_000
# Lent containers lose when they compete with people's programs for a core or for memory.
_LOW_PRIORITY: dict[str, Any] = {"cpu_shares": 2, "oom_score_adj": 1000}


def name_of(start_id: str) -> str:
    return f"labyard-{start_id}"


def create(
    api: docker.APIClient,
    host: Host,
    order: DesiredStart,
    cores: Sequence[int],
    tools_folder: Path,
    dev_tools_folder: Path,
    start_folder: Path,
) -> None:
    spec = order.spec
    has_root = start_files.has_root(start_folder, order)
    gpu_options = gpus.for_docker(order.cards, host.gpus)
    devices = [
        f"{path}:{path}:rw" for path in _FOR_NESTING if order.may_nest and Path(path).exists()
    ]
    api.create_container(
        bootstrap_tools.EMPTY_IMAGE,
        name=name_of(order.id),
        hostname=order.name,
        entrypoint=[f"{bootstrap_tools.INSIDE}/bin/busybox", "sh", f"{start_files.INSIDE}/outer"],
        # This is for a Docker whose default runtime is NVIDIA's. A GPU request overrides it.
        environment={"NVIDIA_VISIBLE_DEVICES": ",".join(order.cards) or "void"},
        # The container gets an empty network namespace, which `network.py` connects.
        network_disabled=True,
        stop_timeout=host.stop_grace_seconds,
        labels={
            MACHINE_LABEL: host.machine_id,
            START_LABEL: order.id,
            "labyard.disk": order.disk_id,
            **size_labels(spec, cores),
            "labyard.owner": order.owner.name,
            "labyard.environment": order.name,
        },
        host_config=api.create_host_config(
            **limits(spec, cores) | (_LOW_PRIORITY if order.loan else {}),
            shm_size=spec.memory_bytes // 2,
            pids_limit=host.settings.pids,
            # Only to take the ID with which the first process enters its user namespace.
            cap_drop=["ALL"],
            cap_add=["SETUID", "SETGID"],
            userns_mode="host",
            init=False,
            network_mode="none",
            sysctls=_SYSCTLS,
            security_opt=[
                f"seccomp={seccomp.profile(order.may_nest)}",
                *([f"apparmor={name}"] if (name := apparmor.profile()) else []),
                *([] if has_root else ["no-new-privileges"]),
            ],
            mounts=[
                Mount(bootstrap_tools.INSIDE, str(tools_folder), type="bind", read_only=True),
                Mount(dev_tools.INSIDE, str(dev_tools_folder), type="bind", read_only=True),
                Mount(start_files.INSIDE, str(start_folder), type="bind", read_only=True),
                Mount(mounts.INSIDE, str(start_folder / "datasets"), type="bind", read_only=True),
            ],
            tmpfs={DISK: "size=4k", "/run": f"mode=755,exec,suid,size={spec.memory_bytes // 4}"},
            log_config=LogConfig(type="local", config={"max-size": "1m", "max-file": "2"}),
            device_requests=gpu_options.get("device_requests"),
            devices=devices + gpu_options.get("devices", []),
        ),
    )


def limits(spec: Spec, cores: Sequence[int]) -> dict[str, Any]:
    # Whole CPUs are limited by the cpuset alone, which never throttles.
    needs_quota = spec.cpu_millis < 1000 * len(cores)
    return {
        "cpuset_cpus": ",".join(map(str, cores)),
        "cpu_period": _CPU_PERIOD,
        "cpu_quota": spec.cpu_millis * _CPU_PERIOD // 1000 if needs_quota else -1,
        "cpu_shares": min(spec.cpu_millis * 1024 // 1000, 262_144),
        "mem_limit": spec.memory_bytes,
        "memswap_limit": spec.memory_bytes,
    }


def size_labels(spec: Spec, cores: Sequence[int]) -> dict[str, str]:
    return {
        "labyard.cpu-millis": str(spec.cpu_millis),
        "labyard.memory": str(spec.memory_bytes),
        "labyard.cores": ",".join(map(str, cores)),
    }


def instance_of(
    listed: dict[str, Any], newer_labels: dict[str, str], endpoint: Endpoint | None
) -> Instance:
    """Read one row of Docker's container list. `newer_labels` override its immutable labels."""
    labels = listed["Labels"] | newer_labels
    return Instance(
        start_id=labels[START_LABEL],
        disk_id=labels["labyard.disk"],
        alive=listed["State"] not in ("created", "exited", "dead", "removing"),
        cpu_millis=int(labels["labyard.cpu-millis"]),
        cores=tuple(map(int, labels["labyard.cores"].split(","))),
        endpoint=endpoint or _endpoint_from_docker(listed),
        memory_bytes=int(labels.get("labyard.memory", 0)),
    )


def _endpoint_from_docker(listed: dict[str, Any]) -> Endpoint | None:
    """A container that still runs from an earlier release is on a network of Docker's."""
    for port in listed["Ports"] or []:
        if port.get("PublicPort") and port["PrivatePort"] == SSH_PORT:
            return Endpoint(address=ip_address(port["IP"]), port=port["PublicPort"])
    for network in listed["NetworkSettings"]["Networks"].values():
        if address := network.get("IPAddress"):
            return Endpoint(address=ip_address(address), port=SSH_PORT)
    return None
