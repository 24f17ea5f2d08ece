"""A test host: processes, mounts, a network and a host name of its own."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import psutil

from tests.support.lab.waiting import until

# The host lives for as long as its first process, and that ends with the pipe from us.
_INIT = """
import signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print("up", flush=True)
sys.stdin.read()
"""
_BOOT = """
set -e
hostname "$1"
resolver=$(realpath -m /etc/resolv.conf)
mount -t tmpfs -o mode=755 tmpfs /run
case $resolver in /run/*) mkdir -p "${resolver%/*}" && touch "$resolver" ;; esac
for private in /etc/docker /opt/containerd /var/lib/containerd /var/lib/docker /var/lib/lxcfs \\
    /etc/libvirt /var/cache/libvirt /var/lib/libvirt; do
    mkdir -p $private "$2$private"
    mount --bind "$2$private" $private
done
mount -t tmpfs tmpfs /var/log
ip link show lo up | grep -q . || ip link set lo up
exec "$3" -IS -c "$4"
"""
# The real machine's variables must not affect what runs on a test host.
_NOT_PASSED_ON = ("DOCKER_", "KRB5", "LABYARD_", "LDAP", "SSH_", "XDG_")
_NOT_PASSED_ON += ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY")


def clean_variables(**added):
    kept = {k: v for k, v in os.environ.items() if not k.upper().startswith(_NOT_PASSED_ON)}
    return kept | added


class Host:
    """A test host.

    With `own_network` it reaches only the lab, and without it shares our loopback.
    """

    def __init__(self, sandbox, name, own_network=True):
        self._own_network = own_network
        self.name = name
        self.sandbox = sandbox
        self.folder = sandbox.folder / name
        self.folder.mkdir()
        self._processes = []
        sandbox.hosts.append(self)
        self.power_on()

    def power_on(self):
        self._unshare = subprocess.Popen(
            [
                *["unshare", "--pid", "--uts", "--ipc", "--mount-proc", "--kill-child"],
                *(["--net"] if self._own_network else []),
                *["sh", "-c", _BOOT, "boot", self.name, self.folder, sys.executable, _INIT],
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=[self.sandbox.lock],
            start_new_session=True,
        )
        with self._unshare.stdout as output:
            assert output.readline() == b"up\n", f"{self.name} did not boot"
        self.pid = psutil.Process(self._unshare.pid).children()[0].pid

    def power_off(self):
        """Kill every process without warning."""
        self._unshare.stdin.close()
        self._unshare.wait(timeout=120)
        for process in self._processes:
            process.wait()
        self._processes.clear()

    def path(self, inside):
        return f"/proc/{self.pid}/root{inside}"

    def run(self, *command, check=True, stdin="", timeout=240, **variables):
        done = subprocess.run(
            self.entering(command),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=timeout,
            env=clean_variables(**variables),
        )
        assert not (check and done.returncode), f"{command} on {self.name}: {done.stderr}"
        return done

    def run_in_network(self, *command):
        subprocess.run(["nsenter", f"--target={self.pid}", "--net", *map(str, command)], check=True)

    def spawn(self, name, *command, pass_fds=(), **variables):
        log = self.folder / f"{name}.log"
        process = Process(self.entering(command), log, pass_fds, clean_variables(**variables))
        self._processes.append(process)
        return process

    def entering(self, command):
        return ["nsenter", f"--target={self.pid}", "--pid", "--net", "--uts", "--ipc", "--mount",
                *map(str, command)]  # fmt: skip


class Process:
    def __init__(self, command, log, pass_fds, variables):
        self._log = log
        with log.open("ab") as output:
            self._began_at = output.tell()
            self._nsenter = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=pass_fds,
                env=variables,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_bytes()[self._began_at :].decode(errors="replace")

    @property
    def is_running(self):
        return self._nsenter.poll() is None

    @property
    def process(self):
        return until(psutil.Process(self._nsenter.pid).children)[0]

    def until(self, check, seconds=120):
        """Like `waiting.until`, but gives up at once if this process ends."""

        def holds():
            assert self.is_running, f"It ended:\n{self.output}"
            return check()

        return until(holds, seconds, lambda: f"{self._log.name}:\n{self.output}")

    def end(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.wait()

    @contextmanager
    def frozen(self):
        """Suspend the process. A server then accepts connections but never answers."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.thaw()

    def thaw(self):
        """Resume after SIGSTOP.

        nsenter stops with its child, and resumes the child when it is resumed.
        """
        until(lambda: psutil.Process(self._nsenter.pid).status() == psutil.STATUS_STOPPED)
        self._nsenter.send_signal(signal.SIGCONT)
        until(lambda: self.process.status() != psutil.STATUS_STOPPED)

    def press_ctrl_c(self):
        """Send SIGINT to the process group, as a terminal does. Skip nsenter, which would exit."""
        group = os.getpgid(self._nsenter.pid)
        for member in psutil.Process(self._nsenter.pid).children(recursive=True):
            if os.getpgid(member.pid) == group:
                member.send_signal(signal.SIGINT)
        return self.wait()

    def wait(self, seconds=120):
        return self._nsenter.wait(timeout=seconds)
