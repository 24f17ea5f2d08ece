"""The lab's own SSH keys: the gateway's host key, and the authority that environments trust."""

import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import asyncssh


@dataclass(frozen=True)
class LabKeys:
    gateway: asyncssh.SSHKey
    authority: asyncssh.SSHKey

    @classmethod
    def load(cls, folder: Path) -> "LabKeys":
        """Makes the keys that are not there yet."""
        folder.mkdir(mode=0o700, exist_ok=True)
        return cls(_load(folder / "gateway"), _load(folder / "authority"))


def new_private_key() -> str:
    return asyncssh.generate_private_key("ssh-ed25519").export_private_key().decode()


def public_line(key: asyncssh.SSHKey) -> str:
    return key.export_public_key().decode().strip()


def _load(path: Path) -> asyncssh.SSHKey:
    if not path.exists():
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft:
            draft.write(new_private_key())
            draft.flush()
            os.fsync(draft.fileno())
            # Of processes that start together, the first wins and the others read its key.
            with suppress(FileExistsError):
                path.hardlink_to(draft.name)
    return asyncssh.read_private_key(path)
