"""The command's exit statuses. Scripts rely on them."""

from typing import TYPE_CHECKING

from labyard.errors import NotSignedIn, Refused, Unreachable

if TYPE_CHECKING:
    from labyard.models.runs import Run

FAILED, WRONG_USE, NO_ROOM, NOT_SIGNED_IN, UNREACHABLE = 1, 2, 3, 4, 5
# As timeout(1) and shells have them.
TIMED_OUT, INTERRUPTED, NOBODY_READS = 124, 130, 141
# As `docker run` has it.
WITHOUT_ITS_OWN = 125

IN_WORDS = {
    FAILED: "refused, or it did not start",
    WRONG_USE: "a wrong command or flag",
    NO_ROOM: "no room or quota for it then, though there may be at another time",
    NOT_SIGNED_IN: "not signed in",
    UNREACHABLE: "the portal does not answer",
    TIMED_OUT: "--timeout has passed",
    WITHOUT_ITS_OWN: "a run did not succeed and has no status that says so, or its output is cut",
    INTERRUPTED: "Ctrl-C",
}

_BY_CODE = {
    **dict.fromkeys(("no_room", "over_quota", "cannot_extend", "queue_full"), NO_ROOM),
    "not_signed_in": NOT_SIGNED_IN,
}
_BY_KIND = {NotSignedIn: NOT_SIGNED_IN, Unreachable: UNREACHABLE, TimeoutError: TIMED_OUT}


def of_run(run: "Run") -> int:
    """Never 0 for one that was stopped, however politely it left."""
    return 0 if run.state == "succeeded" else run.exit_status or WITHOUT_ITS_OWN


def of(error: Exception) -> int:
    if isinstance(error, Refused):
        return _BY_CODE.get(error.code, FAILED)
    return _BY_KIND.get(type(error), FAILED)
