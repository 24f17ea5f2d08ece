"""Commands that run by themselves. A run is named by itself, its id or its name."""

import base64
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Literal, TypeVar

from typing_extensions import Unpack

from labyard.calls.base import Calls, segment
from labyard.errors import IncompleteOutput, LabyardError, Unreachable
from labyard.fields import Duration, EnvironmentFields, Time
from labyard.models.runs import Output, Passage, Run

# Less than proxies and the client's own timeout usually allow a request.
_SECONDS_OF_A_POLL = 20
# A run is followed for hours, and an upgrade of the portal should not end that.
_SECONDS_OF_PATIENCE = 600
INPUT_PIECE_BYTES = 512 * 1024

T = TypeVar("T")
Part = TypeVar("Part", Passage, Output)
Named = Run | str | int


class RunFields(EnvironmentFields, total=False):
    name: str | None
    variables: Mapping[str, str] | None
    folder: str | None
    usual_folder: str | None
    """To run in if it is in a lab home or a dataset."""
    stdin: Literal["empty", "sent", "unreadable"] | None
    """With "sent", give it its standard input with `send_run_input`."""
    keep: Literal["files", "environment", "nothing"] | None
    time_limit: Duration | None
    start: Time | None
    time_zone: str | None
    after: Sequence[Named] | None
    after_any: Sequence[Named] | None
    array: str | None
    at_once: int | None


class RunCalls(Calls):
    def run(
        self,
        command: Sequence[str],
        *,
        input: bytes | str | None = None,  # noqa: A002 - the name that subprocess.run has for it
        idempotency_key: str | None = None,
        **fields: Unpack[RunFields],
    ) -> Run:
        """Returns at once. If no answer comes it asks again, and makes no second one.

        `input` is its whole standard input.
        """
        if isinstance(command, str):
            raise LabyardError('A command is a list, such as ["sh", "-c", "make && make test"].')
        body = {"command": command, **fields} | ({} if input is None else {"stdin": "sent"})
        for field in ("after", "after_any"):
            if isinstance(named := body.get(field), Sequence | Run | int):
                several = [named] if isinstance(named, Run | str | int) else named
                body[field] = [_id_of(one) for one in several]
        run = Run.of(self._connection.create("/runs", body, idempotency_key))
        if input is not None:
            data = input.encode() if isinstance(input, str) else input
            self.send_run_input(run, data, is_last=True)
        return run

    def send_run_input(
        self, run: Named, data: bytes, *, offset: int = 0, is_last: bool = False
    ) -> bool:
        """`offset` is how many bytes were sent before. Returns whether the run takes more."""
        for begins in range(0, len(data) or 1, INPUT_PIECE_BYTES):
            ends = begins + INPUT_PIECE_BYTES
            piece = {
                "offset": offset + begins,
                "data": base64.b64encode(data[begins:ends]).decode(),
                "is_last": is_last and ends >= len(data),
            }
            send = partial(self._call, "POST", f"{_path(run)}/input", piece)
            if not _patiently(send, math.inf)["is_open"]:
                return False
        return True

    def abandon_run_input(self, run: Named) -> None:
        """Says that the rest will not come. A run that has a part of its input is stopped.

        A run that has none goes on, and fails if it reads its input.
        """
        self._call("DELETE", f"{_path(run)}/input")

    def runs(
        self,
        *,
        everyone: bool = False,
        owner: str | None = None,
        ended: bool | None = None,
        limit: int | None = None,
    ) -> list[Run]:
        """The newest first. An array is one of them."""
        query = {"everyone": everyone, "owner": owner, "ended": ended}
        page_size = min(limit or 100, 100, self.page_size)
        return list(islice(self._each(Run, "/runs", page_size, query), limit))

    def show_run(self, run: Named) -> Run:
        return Run.of(self._call("GET", _path(run)))

    def run_tasks(self, run: Named) -> list[Run]:
        return self._list(Run, f"{_path(run)}/tasks")

    def cancel_run(self, run: Named) -> Run:
        return Run.of(self._call("POST", f"{_path(run)}/cancel"))

    def set_run_priority(self, run: Named, priority: int) -> Run:
        return Run.of(self._call("PUT", f"{_path(run)}/priority", {"priority": priority}))

    def run_files(self, run: Named) -> bytes:
        """A zip file of what it has left on its own disk."""
        return base64.b64decode(self._call("GET", f"{_path(run)}/files")["zip"])

    def forget_run(self, run: Named, *, with_files: bool = False) -> None:
        self._call("DELETE", _path(run), with_files=with_files)

    def wait_for_run(
        self,
        run: Named,
        *,
        until: Literal["begun", "ended"] = "ended",
        timeout: float | None = None,
        on_change: Callable[[Run], None] = lambda _: None,
    ) -> Run:
        """However it ends. Raises TimeoutError after `timeout` seconds."""
        deadline, tag = _deadline(timeout), None
        now = run if isinstance(run, Run) else self.show_run(run)
        on_change(now)
        while not (now.ended_at or (until == "begun" and now.began_at)):
            seconds = _seconds_left(deadline, now.id, now.state)
            poll = partial(self._connection.changed, _path(now), tag, seconds)
            raw, tag = _patiently(poll, deadline)
            if raw:
                before, now = now, Run.of(raw)
                if now != before:
                    on_change(now)
            # Without a tag the portal answers at once. A proxy may have dropped it.
            time.sleep(0 if now.ended_at else 0.02 if tag else 0.5)
        return now

    def run_stdout(self, run: Named) -> bytes:
        """Its standard output so far. Raises IncompleteOutput if the log lacks a part."""
        return self._stream(run, "stdout")

    def run_stderr(self, run: Named) -> bytes:
        """Its standard error so far. Raises IncompleteOutput if the log lacks a part."""
        return self._stream(run, "stderr")

    def run_output(
        self, run: Named, *, follow: bool = False, offset: int = 0, timeout: float | None = None
    ) -> Iterator[Output]:
        """Both streams, byte for byte. With `follow`, as they come and until the run has ended."""
        return self._parts(Output, "output", run, follow, offset, timeout)

    def run_log(self, run: Named, *, last_bytes: int | None = None) -> str:
        """Both streams so far as one text, with a line where something is left out."""
        offset = 0 if last_bytes is None else max(self.show_run(run).log_bytes - last_bytes, 0)
        return "".join(map(with_its_gap, self.run_passages(run, offset=offset)))

    def run_passages(
        self, run: Named, *, follow: bool = False, offset: int = 0, timeout: float | None = None
    ) -> Iterator[Passage]:
        """Both streams as text. With `follow`, as they come and until the run has ended."""
        return self._parts(Passage, "log", run, follow, offset, timeout)

    def _stream(self, run: Named, stream: str) -> bytes:
        blocks: list[bytes] = []
        for part in self.run_output(run):
            if part.is_after_a_gap:
                raise IncompleteOutput(incomplete(self.show_run(run)))
            blocks += (chunk.data for chunk in part.chunks if chunk.stream == stream)
        return b"".join(blocks)

    def _parts(
        self,
        kind: type[Part],
        route: str,
        run: Named,
        follow: bool,
        offset: int,
        timeout: float | None,
    ) -> Iterator[Part]:
        run_id = run.id if isinstance(run, Run) else self.show_run(run).id
        path, deadline, seconds = f"{_path(run_id)}/{route}", _deadline(timeout), 0.0
        while True:
            read = partial(self._call, "GET", path, offset=offset, wait=seconds)
            part = kind.of(_patiently(read, deadline) if follow else read())
            yield part
            if part.is_complete or not (follow or part.has_more):
                return
            offset = part.offset
            seconds = _seconds_left(deadline, run_id, part.state) if follow else 0


def incomplete(run: Run) -> str:
    return f"The output of run {run.id} is not whole. {run.missing_output} {run.files}".strip()


def with_its_gap(passage: Passage) -> str:
    gap = f"\n[labyard: {passage.skipped_bytes} bytes of this log are not kept]\n"
    return gap * bool(passage.skipped_bytes) + passage.text


def _id_of(run: Named) -> str:
    return run.id if isinstance(run, Run) else str(run)


def _path(run: Named) -> str:
    return f"/runs/{segment(_id_of(run))}"


def _deadline(timeout: float | None) -> float:
    return time.monotonic() + (math.inf if timeout is None else timeout)


def _seconds_left(deadline: float, run_id: str, state: str) -> float:
    if (left := deadline - time.monotonic()) < 0:
        raise TimeoutError(f"The time to wait is over. Run {run_id} is {state}, and goes on.")
    return round(min(left, _SECONDS_OF_A_POLL), 3)


def _patiently(call: Callable[[], T], deadline: float) -> T:
    deadline = min(deadline, time.monotonic() + _SECONDS_OF_PATIENCE)
    while True:
        try:
            return call()
        except Unreachable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.5)
