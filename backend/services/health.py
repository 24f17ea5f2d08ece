"""Whether this portal can serve."""

from backend.services.errors import Unavailable
from backend.services.lab import Lab
from backend.store import schema
from backend.store.engines import OUTAGES, UnusableDatabase

__all__ = ["OUTAGES", "database_down", "must_be_ready"]


def database_down() -> Unavailable:
    detail = "The lab's database does not answer. Environments run on. Try again in a moment."
    return Unavailable(detail, "database_down")


def must_be_ready(lab: Lab) -> None:
    try:
        with lab.database.read() as session:
            schema.revision_of(session.connection())
    except UnusableDatabase as error:
        raise Unavailable(f"The database cannot be used: {error}", "outdated") from None
