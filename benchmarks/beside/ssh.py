"""Stock `ssh`, with the same key exchange and cipher for every side."""

import subprocess
import time
from pathlib import Path

_OPTIONS = (
    "KexAlgorithms=curve25519-sha256",
    "Ciphers=aes128-gcm@openssh.com",
    "BatchMode=yes",
    "ConnectTimeout=120",
    "IdentitiesOnly=yes",
    "LogLevel=ERROR",
    # Every server is new, and on the test lab's own network.
    "StrictHostKeyChecking=no",
    "UserKnownHostsFile=/dev/null",
)


def line(key: Path, login: str, port: int, *flags: str) -> list[str]:
    options = [f"-o{one}" for one in _OPTIONS]
    return ["ssh", "-F/dev/null", *options, f"-i{key}", f"-p{port}", *flags, login]


def run(ssh: list[str], command: str) -> None:
    # Without a pipe to wait on, Python would look for its end only every 50 ms.
    subprocess.run([*ssh, command], input=b"", stdout=subprocess.PIPE, check=True, timeout=300)


def until_in(ssh: list[str]) -> None:
    """For a peer that says "running" before sshd listens."""
    deadline = time.monotonic() + 60
    while (done := subprocess.run([*ssh, "true"], input=b"", capture_output=True)).returncode:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{ssh[-1]} never let us in: {done.stderr.decode()}")
        time.sleep(0.01)
