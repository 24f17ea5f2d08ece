"""What is asked for."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from backend.protocol.images import Origin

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
    origin: Origin | None = None
    """What `image` stood for when it was asked for, if it is the catalogue's or a saved one."""
    datasets: tuple[str, ...] | None = None
    """None is all that the owner may read, also those that come later."""
