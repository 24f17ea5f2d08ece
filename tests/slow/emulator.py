"""QEMU on a test host, and root's shell in the system that it runs."""

import shlex
import sys
from pathlib import Path

from tests.lab.cache import CHECKOUT
from tests.lab.members import new_key

# At the same paths as here, so that the virtual environment's programs run as they are. A Python
# from /usr is the distribution's, and the guest has that too.
_SHARED = sorted({CHECKOUT, Path(sys.prefix), Path(sys.base_prefix)} - {Path("/usr")})
_KERNEL_OPTIONS = "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests no_timer_check"
_SSH_OPTIONS = ["BatchMode=yes", "IdentitiesOnly=yes", "LogLevel=ERROR", "ControlPath=/run/guest"]
# Its key is new, and nothing but QEMU listens on this host's own loopback.
_SSH_OPTIONS += ["StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null"]


class Emulator:
    """SSH has eth0 to itself, so commands work whatever a test does to the lab's network."""

    def __init__(self, host, image, *devices, keep_changes=False):
        self._host = host
        key = host.folder / "key"
        new_key(key)
        options = [f"-o{option}" for option in _SSH_OPTIONS]
        self._ssh = ["ssh", "-F", "/dev/null", "-i", key, *options, "root@127.0.0.1"]
        snapshot = "off" if keep_changes else "on"
        command = [
            *["qemu-system-x86_64", "-nodefaults", "-no-reboot", "-display", "none"],
            *["-accel", "tcg,thread=multi", "-cpu", "qemu64,+rdrand,+svm,+npt"],
            *["-smp", 2, "-m", "3G"],
            *["-kernel", image / "kernel", "-initrd", image / "initrd"],
            *["-append", _KERNEL_OPTIONS, "-serial", "stdio"],
            *["-drive", f"file={image}/disk,format=raw,if=virtio,cache=unsafe,snapshot={snapshot}"],
            *["-fw_cfg", f"name=opt/key,file={key}.pub"],
            *["-netdev", "user,id=ssh,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:22-:22"],
            *["-device", "virtio-net-pci,netdev=ssh,romfile="],
        ]
        mounts = []
        for tag, folder in enumerate(_SHARED):
            share = f"local,path={folder},mount_tag=s{tag},security_model=none,readonly=on"
            command += ["-virtfs", f"{share},multidevs=remap"]
            inside = shlex.quote(str(folder))
            how = "ro,trans=virtio,cache=loose,msize=512000"
            mounts += [f"mkdir -p {inside}", f"mount -t 9p -o {how} s{tag} {inside}"]
        self.process = host.spawn("qemu", *command, *devices, TMPDIR=str(host.folder))
        self.process.until(lambda: "sshd listens" in self.process.output, seconds=240)
        # One connection for all commands, since a handshake is slow under emulation.
        host.spawn("ssh", *self._ssh, "-MN").until(Path(host.path("/run/guest")).exists)
        self.run(" && ".join(mounts))

    def run(self, command, check=True, stdin="", timeout=240):
        done = self._host.run(*self._ssh, command, check=False, stdin=stdin, timeout=timeout)
        assert not (check and done.returncode), (
            f"{command} on {self._host.name}: {done.stdout}{done.stderr}"
        )
        return done
