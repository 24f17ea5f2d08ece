"""The one file that ties a machine to its lab."""

import secrets
from collections.abc import Callable
from pathlib import Path

from pydantic import Field

from backend.protocol.messages import Enrolled
from backend.provisioners.folders import write_whole

FILE_NAME = "membership.json"


class Membership(Enrolled):
    portal: str
    next_credential: str | None = Field(default=None, repr=False)
    """During a renewal, when the portal may know either."""


def load(folder: Path) -> Membership | None:
    file = folder / FILE_NAME
    return Membership.model_validate_json(file.read_bytes()) if file.exists() else None


def save(folder: Path, membership: Membership) -> None:
    write_whole(folder / FILE_NAME, membership.model_dump_json(indent=2))


def credentials(folder: Path) -> list[str]:
    member = load(folder)
    return [one for one in (member.credential, member.next_credential) if one] if member else []


def renew(folder: Path, member: Membership, tell_the_portal: Callable[[str], None]) -> None:
    """It may be cut off at any point, and run again."""
    coming = member.next_credential or f"labyard_machine_{secrets.token_hex(32)}"
    save(folder, member.model_copy(update={"next_credential": coming}))
    tell_the_portal(coming)
    save(folder, member.model_copy(update={"credential": coming, "next_credential": None}))
