"""What is asked for."""

from typing import Literal

from pydantic import BaseModel, ConfigDict

from backend.protocol.images import Origin

Kind = Literal["container", "vm"]

WHOLE_CARD = 1000


class Hardware(BaseModel):
    """What a machine and its cards must be. Whatever is left out may be anything."""

    model_config = ConfigDict(frozen=True)

    architecture: str | None = None
    cpu_vendor: str | None = None
    cpu_flags: tuple[str, ...] = ()
    cpu_level: int | None = None
    """Of x86-64."""
    gpu_models: tuple[str, ...] = ()
    """Any of these will do."""
    gpu_capability: tuple[int, int] | None = None
    labels: tuple[str, ...] = ()
    machine: str | None = None


class Spec(BaseModel):
    """Stored as JSON with each environment: a new field needs a default."""

    model_config = ConfigDict(frozen=True)

    cpu_millis: int
    memory_bytes: int
    disk_bytes: int
    gpus: int = 0
    card_millis: int = WHOLE_CARD
    """Of each card. Less than the whole only with one."""
    gpu_memory_bytes: int | None = None
    hardware: Hardware = Hardware()
    kind: Kind = "container"
    image: str | None = None
    """None is the lab's default image."""
    origin: Origin | None = None
    """What `image` stood for when it was asked for, if it is the catalogue's or a saved one."""
    datasets: tuple[str, ...] | None = None
    """None is all that the owner may read, also those that come later."""

    @property
    def gpu_millis(self) -> int:
        return self.gpus * self.card_millis
