"""The set-up of a project in an environment, and the builds that later set-ups reuse."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

import pydantic
from sqlmodel import Field

from backend.protocol.images import Origin
from backend.protocol.spec import Spec
from backend.store.columns import big_int, document, enum_column, flag, foreign_id, string_list
from backend.store.tables.base import Table, index_until

_Text = Annotated[str, pydantic.Field(max_length=16_000, pattern=r"^[^\x00]*$")]
_Name = Annotated[str, pydantic.Field(pattern=r"^[^=\s\x00]{1,256}$")]
_Need = Literal["cpu_millis", "memory_bytes", "disk_bytes", "gpus", "gpu_memory_bytes"]


class Plan(pydantic.BaseModel, frozen=True):
    """The steps of a project's set-up, which the client works out from the project's files."""

    kind: Literal["none", "image", "dockerfile", "conda", "pyproject", "requirements"] = "none"
    file: _Text = ""
    image: _Text | None = None
    build: dict[str, Any] = pydantic.Field(default_factory=dict)
    fingerprint: Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    variables: tuple[tuple[_Name, _Text | None], ...] = pydantic.Field(default=(), max_length=200)
    ports: tuple[Annotated[int, pydantic.Field(ge=1, le=65535)], ...] = pydantic.Field(
        default=(), max_length=100
    )
    needs: dict[_Need, Annotated[int, pydantic.Field(ge=1, lt=2**50)]] = pydantic.Field(
        default_factory=dict
    )
    commands: dict[_Text, dict[_Text, list[_Text]]] = pydantic.Field(default_factory=dict)
    notes: tuple[_Text, ...] = pydantic.Field(default=(), max_length=10)


class Stage(StrEnum):
    FILES = "files"
    BUILD = "build"
    COMMANDS = "commands"
    """These three are done inside the environment."""
    STORE = "store"
    RESTART = "restart"


class ProjectSetup(Table, table=True):
    __tablename__ = "project_setup"
    __table_args__ = (index_until("ix_project_setup_running", "ended_at", "environment_id"),)

    environment_id: str = Field(primary_key=True, foreign_key="environment.id")
    source: str
    """A git address, or the path of a folder on the owner's computer."""
    is_a_folder: bool = flag()
    waits_for_client: bool = flag()
    """The owner's client is still sending the files, or cloning them with its SSH agent."""
    requested: Spec = document(Spec)
    chosen: list[str] = string_list()
    """The fields of the spec that the owner gave. The project's files do not change those."""
    is_first: bool = flag()
    """The owner has not asked for the set-up again, so the disk has little else on it."""
    must_build: bool = flag()
    stage: Stage = enum_column(Stage, default=Stage.FILES)
    plan: Plan | None = document(Plan, nullable=True, default=None)
    is_built: bool = flag()
    build_key: str | None = None
    snapshot_id: str | None = None
    built: Origin | None = document(Origin, nullable=True, default=None)
    """The settings of the image that is being stored."""
    next_stage: Stage = enum_column(Stage, default=Stage.FILES)
    former_start_id: str | None = None
    former_spec: Spec | None = document(Spec, nullable=True, default=None)
    next_spec: Spec | None = document(Spec, nullable=True, default=None)
    """These four describe a restart."""
    step: str = ""
    problem: str = ""
    log: str = Field(default="", repr=False)
    """The end of the output."""
    log_length: int = big_int(default=0)
    last_report_id: str = ""
    ended_at: datetime | None = None


class ProjectBuild(Table, table=True):
    __tablename__ = "project_build"

    key: str = Field(primary_key=True)
    """A digest of the owner, the project's source, and all that the build has read."""
    owner_id: str = foreign_id("person")
    snapshot_id: str
    origin: Origin = document(Origin)
    architecture: str
    created_at: datetime
