"""The places where a snapshot store can be: a folder, OpenSSH's SFTP server and MinIO."""

import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import asyncssh
import httpx
import psutil

from tests.support.lab.build_cache import cached
from tests.support.lab.ports import free_port
from tests.support.lab.waiting import until


@contextmanager
def small_drive(folder, megabytes):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", f"-osize={megabytes}m", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(drive, free_bytes=0):
    """Fill the drive as another program would, and return the file that does so."""
    with (filler := drive / "filler").open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(drive).free - free_bytes)
    return filler


class LocalFolder:
    """`kill` does what unmounting its drive would."""

    secrets = ()

    def __init__(self, home, drive):
        self.root, self._away = drive / "store", drive / "unmounted"
        self.settings = {"location": str(self.root)}

    def start(self):
        if self._away.exists():
            self._away.rename(self.root)

    def kill(self):
        with suppress(FileNotFoundError):
            self.root.rename(self._away)


class _Server:
    _process = None

    def _run(self, command, **variables):
        self._process = subprocess.Popen(
            command, env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        until(lambda: self._process.poll() is not None or self._answers(), what=command)
        assert self._process.poll() is None, command

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        if self._process and self._process.poll() is None:
            children = psutil.Process(self._process.pid).children(recursive=True)
            for process in (self._process, *children):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()


class SftpServer(_Server):
    def __init__(self, home, drive):
        self.root, self.port, self._home = drive / "store", free_port(), home
        for name in ("host_key", "key"):
            key = asyncssh.generate_private_key("ssh-ed25519")
            (home / name).touch(0o600)
            key.write_private_key(home / name)
            key.write_public_key(home / f"{name}.pub")
        # All keys of this kind have the same first line.
        self.secrets = (home / "key").read_text().splitlines()[2:-1]
        sftp = {"host_key": (home / "host_key.pub").read_text(), "key_file": str(home / "key")}
        self.settings = {"location": f"sftp://root@127.0.0.1:{self.port}{self.root}", "sftp": sftp}

    def start(self):
        Path("/run/sshd").mkdir(exist_ok=True)
        options = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": self._home / "host_key",
            "AuthorizedKeysFile": self._home / "key.pub",
            "AuthenticationMethods": "publickey",
            "Subsystem": "sftp internal-sftp",
            "ForceCommand": "internal-sftp",
            "DisableForwarding": "yes",
            "StrictModes": "no",
            "UsePAM": "yes",
            "PidFile": "none",
        }
        (config := self._home / "sshd_config").write_text(
            "".join(f"{name} {value}\n" for name, value in options.items())
        )
        self._run(["/usr/sbin/sshd", "-D", "-e", "-f", config])


class S3Server(_Server):
    secrets = ("the-access-key", "the-secret-of-the-key")

    def __init__(self, home, drive, authority, certificate):
        self.port, self._home, self._data = free_port(), home, drive / "minio"
        (self._data / "bucket").mkdir(parents=True)
        shutil.copy(certificate[0], home / "public.crt")
        shutil.copy(certificate[1], home / "private.key")
        s3 = {"endpoint": f"https://127.0.0.1:{self.port}", "ca_file": str(authority.file)}
        s3 |= {"access_key_id": self.secrets[0], "secret_access_key": self.secrets[1]}
        self.settings = {"location": "s3://bucket/our lab", "s3": s3}

    def start(self):
        options = f"--address=127.0.0.1:{self.port}", f"--certs-dir={self._home}"
        self._run(
            [_minio(), "server", "--quiet", *options, self._data],
            HOME=str(self._home),
            PATH=os.environ["PATH"],
            MINIO_ROOT_USER=self.secrets[0],
            MINIO_ROOT_PASSWORD=self.secrets[1],
            MINIO_UPDATE="off",
            MINIO_BROWSER="off",
        )

    def _answers(self):
        url = f"{self.settings['s3']['endpoint']}/minio/health/cluster"
        with suppress(httpx.TransportError):
            return httpx.get(url, verify=False, trust_env=False).is_success


def _minio():
    def build(draft):
        assert shutil.which("micromamba"), "Install micromamba, which fetches MinIO."
        command = ["micromamba", "create", "--yes", "--quiet", "--channel=conda-forge"]
        command += [f"--prefix={draft.resolve()}", "--always-copy", "minio-server"]
        subprocess.run(command, check=True)

    return cached("minio", build) / "bin/minio"
