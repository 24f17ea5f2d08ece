"""The checks of `labyard-agent doctor`. They change nothing, so the agent may keep running."""

import platform
import re
import shutil
from pathlib import Path

from agent import missing_software
from agent.portal import Portal, PortalError
from agent.self_test import state
from backend.doctor_report import Report, check_python
from backend.protocol import clusters
from backend.protocol.gpus import GpuReport
from backend.protocol.quantities import show_size
from backend.protocol.self_test import SelfTestReport
from backend.provisioners import lxcfs
from backend.provisioners.docker import apparmor, safe_root
from backend.provisioners.docker.engine import Engine, translate_errors
from backend.provisioners.interface import ProvisionError
from backend.provisioners.isolated import kernel
from backend.provisioners.programs import PATH, run
from backend.settings import MachineSettings

_MAX_CLOCK_SKEW_SECONDS = 60
_CLOCK_ADVICE = "Run: timedatectl set-ntp true"


def check_portal(report: Report, portal: Portal, url: str, lab_id: str) -> None:
    try:
        portal_lab_id, ahead = portal.lab_and_clock()
    except PortalError as error:
        is_refused = error.code == "not_signed_in"
        advice = "Get a token with: labyard admin add-machine NAME" if is_refused else ""
        report.fail("portal", f"{error} {advice or 'Run labyard-server doctor on its host.'}")
        return
    if portal_lab_id != lab_id:
        report.fail("portal", f"{url} serves another lab. Restore this lab there from its backup.")
        return
    report.ok("portal", f"{url} answers, and knows this machine.")
    if abs(ahead) > _MAX_CLOCK_SKEW_SECONDS:
        report.warn(
            "clock",
            f"This machine's clock is {abs(ahead) / 60:.0f} min "
            f"{'ahead of' if ahead > 0 else 'behind'} the portal's. Kerberos fails from 5 min, and "
            f"SSH from 15 min. {_CLOCK_ADVICE}",
        )


def check_system(report: Report, folder: Path, settings: MachineSettings) -> None:
    lacking = list(missing_software.find())
    if not any(missing.topic == "kernel" for missing in lacking):
        report.ok("kernel", f"Linux {platform.release()}.")
    for missing in lacking:
        # A machine that has its default image need not build one.
        if missing.topic != "image" or not any(folder.glob("bases/*")):
            (report.fail if missing.is_required else report.warn)(missing.topic, missing.text)
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    images = folder / "bases"
    try:
        if obstacle := safe_root.obstacle_to_root(images if images.exists() else existing):
            report.warn("root", f"Containers run without root. {obstacle}")
    except ProvisionError as error:
        report.fail("kernel", str(error))
    if (free := shutil.disk_usage(existing).free) < settings.least_free_disk:
        report.fail(
            "disk",
            f"Only {show_size(free)} is free in {folder}, so no environment can start here. "
            "Free some space there. labyard admin disks shows whose disks are large.",
        )
    else:
        report.ok("disk", f"{show_size(free)} is free in {folder}.")
    is_lxcfs_running = any(mount.path == lxcfs.FOLDER for mount in kernel.mounts())
    if shutil.which("lxcfs", path=PATH) and not is_lxcfs_running:
        report.note("lxcfs", "lxcfs is not running. Run: sudo systemctl start lxcfs")
    rules = Path("/etc/nftables.conf")
    is_loaded = any(Path("/etc/systemd/system").glob("*.wants/nftables.service"))
    if is_loaded and rules.exists() and re.search(rb"(?m)^\s*flush ruleset", rules.read_bytes()):
        report.warn(
            "walls",
            "Reloading nftables would delete Labyard's firewall rules. Remove the line `flush "
            f"ruleset` from {rules}.",
        )
    _check_ufw(report, settings)
    check_python(report)
    if apparmor.is_enabled() and apparmor.has_parser():
        _check_apparmor(report)


def _check_ufw(report: Report, settings: MachineSettings) -> None:
    """A packet must pass both ufw's rules and Labyard's, so Labyard cannot open a port in ufw."""
    if not shutil.which("ufw", path=PATH):
        return
    status = run("ufw", "status", "verbose", accept=(0, 1), variables={"LC_ALL": "C"})
    if "Status: active" not in status or "allow (incoming)" in status:
        return
    if "on labyard+" not in status:
        report.warn(
            "ufw",
            "ufw can keep environments from reaching a portal or gateway on this machine. "
            "Labyard's own rules close all its other ports to them. Run: ufw allow in on labyard+",
        )
    report.note(
        "ufw",
        f"ufw is on. The lab's other machines must reach TCP port {settings.move_port} here for "
        f"moves, and UDP port {clusters.PORT} for clusters.",
    )


def _check_apparmor(report: Report) -> None:
    try:
        apparmor.parse("--skip-kernel-load")
    except ProvisionError as error:
        report.fail("apparmor", f"No container can start. {error}")
    else:
        report.ok("apparmor", f"Containers get the profile {apparmor.NAME}.")


def check_docker(report: Report) -> None:
    try:
        with translate_errors():
            info = Engine().api.info()
    except ProvisionError as error:
        report.fail("docker", f"{error} Run: sudo systemctl start docker")
        return
    if any("rootless" in option for option in info.get("SecurityOptions") or ()):
        report.fail(
            "docker", "Docker is rootless. Start the system's Docker, and unset DOCKER_HOST."
        )
    elif not info.get("LiveRestoreEnabled"):
        report.warn(
            "docker",
            f"Restarting Docker {info['ServerVersion']} would stop environments. Put "
            '"live-restore": true in /etc/docker/daemon.json, and run: systemctl reload docker',
        )
    else:
        report.ok("docker", f"{info['ServerVersion']} answers, with live-restore.")


def check_gpus(report: Report, settings: MachineSettings) -> None:
    from agent import nvml  # Imported here, so that the running agent does not load NVML.

    gpus = GpuReport.model_validate(reply := nvml.query())
    if gpus.problem:
        report.fail("gpus", f"No GPU is offered: {gpus.problem}. Reboot, or repair the driver.")
    elif gpus.found:
        driver = f"NVIDIA driver {gpus.driver_version}, for CUDA {gpus.cuda_version or 'unknown'},"
        report.ok("gpus", f"{driver} finds {len(gpus.found)}.")
    for_vms = {name.lower() for name in settings.vm_cards}
    slow = [
        gpu["uuid"]
        for gpu in reply["found"]
        if gpu.get("lacks_persistence") and not gpu.get("parent")
        if not for_vms & {"all", gpu["uuid"].lower()}
    ]
    if slow:
        report.warn(
            "gpus",
            "Persistence mode is off, so programs start seconds later, and memory errors are "
            f"forgotten. Run this now and at each boot: nvidia-smi -pm 1 -i {','.join(slow)}",
        )


def check_self_test(report: Report, folder: Path) -> None:
    if (latest := state.load(folder).report).checks:
        show_self_test(report, latest)
    else:
        report.note("self-test", "It has not run yet. The agent runs it when it first starts.")


def show_self_test(report: Report, results: SelfTestReport) -> None:
    for check in results.checks:
        line = f"{check.gpu or 'A container without a GPU'} {check.verdict}."
        if check.problem:
            report.fail("self-test", f"{line} After a repair, run: labyard-agent self-test")
        else:
            (report.note if check.is_due else report.ok)("self-test", line)
