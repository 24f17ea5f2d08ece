"""The one file that ties a machine to its lab."""

from pathlib import Path

from backend.protocol.messages import Enrolled
from backend.provisioners.folders import write_whole

FILE_NAME = "membership.json"


class Membership(Enrolled):
    portal: str


def load(folder: Path) -> Membership | None:
    file = folder / FILE_NAME
    return Membership.model_validate_json(file.read_bytes()) if file.exists() else None


def save(folder: Path, membership: Membership) -> None:
    write_whole(folder / FILE_NAME, membership.model_dump_json(indent=2))
