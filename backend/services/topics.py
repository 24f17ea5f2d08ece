"""What can be waited on. See `backend.store.changes`."""

ROOM = "room"
"""The free room or the state of any machine."""


def orders(machine_id: str) -> str:
    return f"orders:{machine_id}"


def access(person_id: str) -> str:
    """Something that lets this person in may have ended."""
    return f"access:{person_id}"


def environments(owner_id: str) -> str:
    return f"environments:{owner_id}"
