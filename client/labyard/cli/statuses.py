"""The command's exit statuses. Scripts rely on them."""

from labyard.errors import NotSignedIn, Refused, Unreachable
from labyard.models import Run

FAILED, USAGE_ERROR, NO_CAPACITY, NOT_SIGNED_IN, UNREACHABLE = 1, 2, 3, 4, 5
# These match timeout(1) and shells.
TIMED_OUT, INTERRUPTED, BROKEN_PIPE = 124, 130, 141
# This matches `docker run`.
RUN_FAILED = 125

MEANINGS = {
    FAILED: "the request was refused, or the environment did not start",
    USAGE_ERROR: "the command or a flag is not valid",
    NO_CAPACITY: "not enough resources or quota at that time; another time may work",
    NOT_SIGNED_IN: "not signed in",
    UNREACHABLE: "the portal does not answer",
    TIMED_OUT: "the time given with --timeout has passed",
    RUN_FAILED: "a run failed without an exit status of its own, or its output is incomplete",
    INTERRUPTED: "you pressed Ctrl-C",
}

_BY_CODE = {
    **dict.fromkeys(("no_room", "over_quota", "cannot_extend", "queue_full"), NO_CAPACITY),
    "not_signed_in": NOT_SIGNED_IN,
}
_BY_KIND = {NotSignedIn: NOT_SIGNED_IN, Unreachable: UNREACHABLE, TimeoutError: TIMED_OUT}


def of_run(run: Run) -> int:
    """A run that was stopped never gives 0, even if its command exited with 0."""
    return 0 if run.state == "succeeded" else run.exit_status or RUN_FAILED


def of(error: Exception) -> int:
    if isinstance(error, Refused):
        return _BY_CODE.get(error.code, FAILED)
    return _BY_KIND.get(type(error), FAILED)
