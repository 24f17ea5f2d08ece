"""What is asked for."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

Kind = Literal["container", "vm"]


class Spec(BaseModel):
    """Stored as JSON with each environment: a new field needs a default."""

    model_config = ConfigDict(frozen=True)

    cpu_millis: int
    memory_bytes: int
    disk_bytes: int
    gpus: int = 0
    gpu_memory_bytes: int | None = None
    kind: Kind = "container"
    image: str | None = None
    """None is the lab's default image."""
