"""The one file that ties a machine to its lab."""

import os
from pathlib import Path

from backend.protocol.messages import Enrolled

FILE_NAME = "membership.json"


class Membership(Enrolled):
    portal: str


def load(folder: Path) -> Membership | None:
    file = folder / FILE_NAME
    return Membership.model_validate_json(file.read_bytes()) if file.exists() else None


def save(folder: Path, membership: Membership) -> None:
    draft = folder / f"{FILE_NAME}.new"
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        file.write(membership.model_dump_json(indent=2))
        file.flush()
        os.fsync(file.fileno())
    draft.replace(folder / FILE_NAME)
