"""Containers on a stock Debian 13: AppArmor, Yama, and cgroup v2 under systemd."""

import re
import time

import pytest

from tests.provisioners.test_ordinary_tools import ATTACH
from tests.support.images.debian_guest import VENV
from tests.support.images.packages import install_tools
from tests.support.lab import graceful_stop
from tests.support.lab.counter import Counter
from tests.support.lab.members import Member
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(1200)]

MIB = 1 << 20
_PROFILE = "cat /proc/self/attr/apparmor/current"
_LOAD_THE_PROFILE = "from backend.provisioners.docker import apparmor; apparmor.profile()"
# Each is opened and closed, and nothing is written.
_WRITABLE_KERNEL_FILES = """
import contextlib, os
for top in ("/proc", "/sys"):
    for folder, folders, names in os.walk(top):
        folders[:] = [x for x in folders if x not in ("debug", "tracing", "slab")]
        folders[:] = [x for x in folders if not (folder == "/proc" and x.isdigit())]
        folders[:] = [x for x in folders if folder != "/sys/fs/cgroup"]
        for path in (f"{folder}/{name}" for name in names):
            with contextlib.suppress(OSError):
                os.close(os.open(path, os.O_WRONLY | os.O_NOFOLLOW))
                print(path)
"""
_OF_A_NAMESPACE = re.compile(
    r"/sys/fs/cgroup/|/proc/sys/(net/|user/|fs/mqueue/|kernel/(domainname|hostname|msg|sem|shm))"
)
_USES_OF_THE_MACHINE = """
import contextlib, os
for name, use in {
    "signal": lambda: os.kill(1, 0),
    "inspect": lambda: os.readlink("/proc/1/cwd"),
    "firmware": lambda: os.listdir("/sys/firmware/acpi"),
}.items():
    with contextlib.suppress(PermissionError):
        use()
        print(name)
"""
_LOCK_64M = """
import ctypes, resource
data = ctypes.create_string_buffer(64 << 20)
print(ctypes.CDLL(None).mlock(data, len(data)), resource.getrlimit(resource.RLIMIT_NOFILE)[0])
"""
_LIMITS = "cd /sys/fs/cgroup; cat memory.max cpu.max pids.max; nproc --all"
_MEMORY_IN_FREE = "free -m | awk '/Mem/ { print $2 }'"


def test_the_guest_has_its_protections_and_passes_the_doctor(guest):
    assert guest.run("cut -d. -f1 /etc/debian_version").stdout == "13\n"
    docker = guest.run("docker info -f '{{.CgroupVersion}} {{.CgroupDriver}} {{.SecurityOptions}}'")
    assert docker.stdout.startswith("2 systemd [name=apparmor name=seccomp")
    assert guest.run("cat /proc/sys/kernel/yama/ptrace_scope").stdout == "1\n"
    said = guest.doctor()
    assert [verdict for verdict in ("FAIL", "WARN", "note") if verdict in said] == [], said
    assert "Containers get the profile labyard" in said


def test_the_doctor_says_when_apparmors_parser_is_missing(guest):
    guest.run("mv /usr/sbin/apparmor_parser /root")
    try:
        assert "without a profile. Run: sudo apt install apparmor" in guest.doctor()
    finally:
        guest.run("mv /root/apparmor_parser /usr/sbin")


def test_the_agent_loads_a_removed_profile_again(guest, with_home):
    ada, _ = with_home("unloader")
    ada.create("x")
    ada.settle(ada.client.stop("x"))
    guest.run("printf labyard >/sys/kernel/security/apparmor/.remove")
    ada.settle(ada.client.start("x"))
    assert ada.output("x", _PROFILE) == "labyard (enforce)"


def test_the_profile_alone_keeps_the_machines_root_from_its_kernel_and_processes(guest):
    guest.run(f"{VENV}/bin/python -", stdin=_LOAD_THE_PROFILE)

    def allowed(code):
        """Return what a command prints without the AppArmor profile, and with it."""
        runs = (guest.run(f"{x} python3 -", stdin=code) for x in ("", "aa-exec -p labyard --"))
        return [set(run.stdout.split()) for run in runs]

    usual, confined = allowed(_WRITABLE_KERNEL_FILES)
    assert {"/proc/sysrq-trigger", "/proc/sys/kernel/core_pattern", "/sys/power/state"} <= usual
    assert confined == set(filter(_OF_A_NAMESPACE.match, usual))
    assert allowed(_USES_OF_THE_MACHINE) == [{"signal", "inspect", "firmware"}, set()]


def test_a_resize_changes_the_limits_and_outlasts_a_reload_of_systemd(guest, with_home):
    ada, _ = with_home("resizer")
    ada.create("x", cpus=0.5, memory="200M")
    counter = Counter(ada, "x")
    assert ada.output("x", _LIMITS).splitlines()[:3] == [str(200 * MIB), "50000 100000", "300"]
    assert ada.output("x", _MEMORY_IN_FREE) == "200"

    ada.settle(ada.client.resize("x", cpus=2, memory="400M"))
    until(lambda: ada.output("x", _MEMORY_IN_FREE) == "400")
    guest.run("systemctl daemon-reload")
    assert ada.output("x", _LIMITS).splitlines() == [str(400 * MIB), "max 100000", "300", "2"]

    ada.settle(ada.client.resize("x", cpus=0.75, memory="150M"))
    until(lambda: ada.output("x", _MEMORY_IN_FREE) == "150")
    guest.run("systemctl daemon-reload")
    assert ada.output("x", _LIMITS).splitlines()[:2] == [str(150 * MIB), "75000 100000"]
    assert ada.output("x", "grep -c ^processor /proc/cpuinfo") == "1"
    assert counter.counts_on()


def test_use_is_read_and_a_kill_for_memory_ends_only_that_program(with_home):
    ada, _ = with_home("reader")
    ada.create("x", cpus=1, memory="400M")
    program = "data = b'x' * (150 << 20)\nwhile True: pass"
    ada.output("x", f'setsid -f python3 -c "{program}" &>/dev/null')

    def is_shown():
        usage = ada.client.environment("x").usage
        return usage and usage.cpus > 0.05 and usage.memory_bytes > 150 * MIB and usage

    usage = until(is_shown, seconds=240)
    assert (usage.cpus < 1.2, usage.memory_bytes < 200 * MIB) == (True, True)
    assert ada.ssh("x", "python3 -c \"b'x' * (400 << 20)\"; echo $?").stdout == "137\n"
    assert ada.until_notice("x", "A program was killed")
    assert ada.output("x", "pgrep -c python3") == "1"


def test_programs_lock_memory_open_many_files_and_are_traced_in_spite_of_yama(guest, with_home):
    ada, _ = with_home("tracer")
    ada.create("x", memory="400M")
    assert guest.run("ulimit -Hl").stdout != "unlimited\n"
    for way in ("", "sudo"):
        assert ada.ssh("x", f"{way} python3", stdin=_LOCK_64M).stdout == "0 1048576\n"
    install_tools(ada, "x")
    assert "not permitted" in ada.output("x", ATTACH.replace("sudo", ""))
    assert ada.output("x", ATTACH).endswith("attached")


_SET_A_QUOTA_OF_2M = """
import ctypes, os, struct, sys
QUOTACTL_FD, SET_FOR_A_USER, BLOCK_LIMITS = 443, 0x800008 << 8, 1
limits = struct.pack("8QI4x", 2048, *[0] * 7, BLOCK_LIMITS)
arguments = os.open("/srv/hoarder", os.O_RDONLY), ctypes.c_uint(SET_FOR_A_USER), int(sys.argv[1])
assert ctypes.CDLL(None).syscall(QUOTACTL_FD, *arguments, limits) == 0
"""


def test_the_owner_is_told_when_their_quota_is_used_up(guest_lab, guest, with_home):
    ada = Member(guest_lab, "hoarder", in_directory=True, homeDirectory="/srv/hoarder")
    guest.run(
        "mkdir /srv/hoarder && mkfs.ext4 -q -O quota /srv/hoarder.ext4 100M && "
        f"mount -o loop,usrquota /srv/hoarder.ext4 /srv/hoarder && chown {ada.uid} /srv/hoarder"
    )
    guest.run(f"{VENV}/bin/python - {ada.uid}", stdin=_SET_A_QUOTA_OF_2M)
    with ada.client:
        ada.create("x")
        assert "quota exceeded" in ada.ssh("x", "head -c 3M /dev/zero >data").stderr
        until(lambda: ada.client.notices(), seconds=400)
        assert "you have reached your quota" in ada.until_notice("x", "is full")
        ada.settle(ada.client.delete("x", purge=True))  # Other tests expect only their container.


def test_free_is_right_again_after_lxcfs_has_restarted(guest, with_home):
    ada, _ = with_home("freya")
    ada.create("x", memory="300M")
    guest.run("systemctl restart lxcfs")
    until(lambda: ada.ssh("x", _MEMORY_IN_FREE).stdout == "300\n", seconds=240)


def test_a_pause_outlasts_a_reload_of_systemd_and_a_stop_lets_paused_programs_save(
    guest, with_home
):
    ada, home = with_home("pauser")
    home.chmod(0o777)  # One of the programs runs under sudo.
    ada.create("x", cpus=2, memory="600M")
    with graceful_stop.savers(ada, "x") as files:
        guest.with_its_container("cgroups.set_frozen(running.pid, True)")
        guest.run("systemctl daemon-reload")
        used = guest.with_its_container("print(running.read_activity().cpu_seconds)")
        time.sleep(3)
        assert guest.with_its_container("print(running.read_activity().cpu_seconds)") == used
        assert list(home.glob("*.sum")) == []
        assert ada.settle(ada.client.stop("x")).detail == ""
    ada.settle(ada.client.start("x"))
    graceful_stop.assert_saved(ada, "x", files)


def test_a_run_writes_to_its_nfs_home_and_reports_its_exit_status(with_home):
    ada, home = with_home("runner")
    run = ada.client.run(["sh", "-c", "cd; cat thesis; echo done >result; exit 3"])
    assert ada.client.wait_for_run(run, timeout=300).exit_status == 3
    assert ada.client.run_log(run) == "draft"
    assert (home / "result").stat().st_uid == ada.uid


def test_a_reboot_lets_programs_save_to_nfs_and_the_profile_is_loaded_again(guest, with_home):
    ada, home = with_home("rebooter")
    home.chmod(0o777)  # One of the programs runs under sudo.
    ada.create("x", cpus=2, memory="600M")
    with graceful_stop.savers(ada, "x") as files:
        guest.reboot()
    until(lambda: any("starts again" in notice.text for notice in ada.client.notices()), 240)
    ada.until_state("x", "running")
    assert ada.output("x", _PROFILE) == "labyard (enforce)"
    graceful_stop.assert_saved(ada, "x", files)
