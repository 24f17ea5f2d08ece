"""Who is acting."""

from dataclasses import dataclass

from backend.services.errors import Forbidden
from backend.store.tables import Person, Role


@dataclass(frozen=True)
class Actor:
    id: str
    name: str
    uid: int
    groups: tuple[str, ...]
    role: Role

    @classmethod
    def of(cls, person: Person) -> "Actor":
        # A local account is in one group, of its own name.
        return cls(person.id, person.name, person.uid, (person.name,), person.role)

    @property
    def is_admin(self) -> bool:
        return self.role is Role.ADMIN

    def must_be_admin(self, doing: str) -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an admin may {doing}.")


OPERATOR = Actor(id="", name="operator", uid=0, groups=(), role=Role.ADMIN)
"""Whoever runs `labyard-server` on the portal's host. They could read the database anyway."""


@dataclass(frozen=True)
class Agent:
    """A machine's agent, which may speak of that machine alone."""

    machine_id: str
    credential_digest: str
