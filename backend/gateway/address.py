"""The user name of an SSH sign-in: PERSON, PERSON+NAME or PERSON+OWNER+NAME."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Address:
    person: str
    owner: str | None
    name: str | None

    @classmethod
    def parse(cls, username: str) -> "Address":
        """Never fails: what is malformed names an environment that is not found."""
        person, *rest = username.split("+", 2)
        return cls(person, rest[0] if len(rest) == 2 else None, rest[-1] if rest else None)
