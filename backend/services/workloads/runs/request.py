"""The request that submits a run."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from backend.protocol.amounts import Duration, Priority, Whole
from backend.protocol.commands import Stdin
from backend.protocol.names import any_case, label
from backend.protocol.quantities import quoted
from backend.services.catalog.specs import FromSnapshot, SpecFields
from backend.services.catalog.variables import (
    Folder,
    SecretNames,
    Variables,
    Word,
    must_be_short,
)
from backend.services.core.spans import TypedTime, Zoned
from backend.services.workloads.runs.attempts import MOST_RETRIES
from backend.services.workloads.runs.batch_jobs import NewBatchJob
from backend.store.tables import Keep

MOST_TASKS = 1000

_LONGEST_NAME = 20
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::([0-9]{1,9}))?)?")
_AT_ONCE = re.compile(r"(.*)%([1-9][0-9]{0,3})")


def indices_of(array: str) -> list[int]:
    indices: set[int] = set()
    for part in split(array)[0].split(","):
        match = _RANGE.fullmatch(part)
        span = match and range(
            int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1) or -1
        )
        if not span or span.step < 0:
            raise ValueError(f"must look like 0-99, 1,5,7 or 0-98:2, not {quoted(array)}")
        indices.update(span[: MOST_TASKS + 1])
        if len(indices) > MOST_TASKS:
            raise ValueError(f"may have at most {MOST_TASKS} tasks")
    return sorted(indices)


def split(array: str) -> tuple[str, int | None]:
    """Split an array such as 0-99%4 into its indices and how many tasks may run at once."""
    match = _AT_ONCE.fullmatch(array := array.replace(" ", ""))
    return (match[1], int(match[2])) if match else (array, None)


def _check_array(array: str) -> str:
    indices_of(array)
    return array


def _check_name(name: str) -> str:
    if len(name := label(name)) > _LONGEST_NAME or name.isdecimal():
        raise ValueError(f"must have a letter, and at most {_LONGEST_NAME} characters")
    return name


def _check_length(arguments: list[str]) -> list[str]:
    must_be_short(*arguments)
    return arguments


def check_program(arguments: list[str]) -> list[str]:
    if not arguments:
        raise ValueError("must not be empty. Name a program, or an image that has a CMD")
    if not arguments[0] or arguments[0].startswith("-"):
        raise ValueError(f"must begin with a program, not {quoted(arguments[0])}")
    return arguments


def _check_relative(path: str) -> str:
    if path.startswith("/") or ".." in path.split("/"):
        raise ValueError(f"must be a path within the upload, not {quoted(path)}")
    return path


def _as_text(value: object) -> object:
    return str(value) if type(value) is int else value


_Runs = Annotated[
    list[Annotated[str, Field(max_length=40), BeforeValidator(_as_text)]], Field(max_length=100)
]
_Words = Annotated[
    list[Word],
    Field(max_length=10_000, examples=[["python", "train.py"]]),
    AfterValidator(_check_length),
]
Arguments = Annotated[_Words, Field(min_length=1), AfterValidator(check_program)]
ShortName = Annotated[str, AfterValidator(_check_name)]
"""It is short enough to add a number in the names of its environments."""


class NewRun(SpecFields, FromSnapshot, Zoned):
    command: _Words = Field(default_factory=list)
    """The program and its arguments, or the arguments of the entrypoint if there is one. No shell
    reads them. The default is the image's CMD."""
    name: ShortName = "run"
    variables: Variables = Field(default_factory=dict)
    """The environment variables to set, by name."""
    secrets: SecretNames = Field(default_factory=list)
    """The names of the caller's secrets to set as variables. Their values are hidden in the log."""
    folder: Folder | None = None
    """The working folder. The run fails if it does not exist."""
    usual_folder: Folder | None = None
    """A working folder that is used only if it is in a lab home or a dataset.

    Otherwise the run uses the image's WORKDIR, or a new empty folder.
    """
    upload: Annotated[str, Field(max_length=40)] | None = None
    """The id of an upload, which is unpacked in /workspaces. The run then works there."""
    upload_folder: Annotated[Word, Field(max_length=4096), AfterValidator(_check_relative)] = ""
    """The working folder, as a path within the upload."""
    retries: Annotated[Whole, Field(ge=0, le=MOST_RETRIES)] = 0
    """How many times to start it again, on the same disk, if it fails or is stopped for others."""
    slurm: NewBatchJob | None = None
    """Only `sbatch` and `srun` inside a container send this."""
    stdin: Stdin = "empty"
    """With `sent`, its standard input follows through `POST /runs/RUN/input`. With `unreadable`,
    reading it is an error."""
    keep: Annotated[Keep, BeforeValidator(any_case)] = Keep.FILES
    """What to keep of the run's own disk after it has ended."""
    time_limit: Duration | None = None
    """The run is stopped after this long. This is also its guarantee, unless `duration` is set."""
    duration: Duration | None = None
    """How long it is guaranteed. The default is `time_limit`."""
    queue: bool = True
    priority: Priority = 0
    start: TypedTime | None = None
    """The run does not ask for resources before this time."""
    after: _Runs = Field(default_factory=list)
    """Runs that must succeed first. If one of them does not, this run is skipped."""
    after_any: _Runs = Field(default_factory=list)
    """Runs that must end first, whether they succeed or fail."""
    array: Annotated[str, Field(max_length=8000), AfterValidator(_check_array)] | None = None
    """Such as 0-99, 1,5,7 or 0-98:2. Each task has its number in LABYARD_INDEX."""
    at_once: Annotated[Whole, Field(ge=1, le=MOST_TASKS)] | None = None
    """The maximum number of the array's tasks that run at the same time."""
