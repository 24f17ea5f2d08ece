"""What a person may ask for, and its limits."""

from collections.abc import Callable
from datetime import timedelta
from typing import Annotated, TypeVar

from pydantic import BeforeValidator, Field, WithJsonSchema

from backend.protocol import quantities
from backend.protocol.names import ImageName, Label
from backend.protocol.quantities import MIB, TIB, quoted
from backend.protocol.spec import Kind, Spec
from backend.services.requests import Request
from backend.settings import EnvironmentSettings

Amount = TypeVar("Amount", int, timedelta)


def _between(
    least: Amount, most: Amount, parse: Callable[[object], Amount], show: Callable[[Amount], str]
) -> BeforeValidator:
    def read(value: object) -> Amount:
        amount = parse(value)
        if not least <= amount <= most:
            raise ValueError(f"must be from {show(least)} to {show(most)}, not {quoted(value)}")
        return amount

    return BeforeValidator(read)


_SIZE = WithJsonSchema({"type": ["string", "integer"], "examples": ["1.5G"]})
CpuMillis = Annotated[
    int,
    _between(100, 10_000_000, quantities.parse_cpus, quantities.show_cpus),
    WithJsonSchema({"type": ["number", "string"], "examples": [2, 0.5]}),
]
Memory = Annotated[
    int, _between(32 * MIB, 64 * TIB, quantities.parse_size, quantities.show_size), _SIZE
]
# A disk is one file, and ext4 ends those at 16T.
DiskSize = Annotated[
    int, _between(64 * MIB, 15 * TIB, quantities.parse_size, quantities.show_size), _SIZE
]
Duration = Annotated[
    timedelta,
    _between(
        timedelta(seconds=1),
        timedelta(days=365),
        quantities.parse_duration,
        quantities.show_duration,
    ),
    WithJsonSchema({"type": "string", "examples": ["8h"]}),
]


class NewEnvironment(Request):
    name: Label
    cpus: CpuMillis | None = None
    memory: Memory | None = None
    disk: DiskSize | None = None
    gpus: int = Field(default=0, ge=0, le=1024)
    gpu_memory: Memory | None = None
    kind: Kind = "container"
    image: ImageName | None = None
    datasets: list[str] | None = Field(default=None, max_length=100)
    duration: Duration | None = None
    queue: bool = False

    def spec(self, defaults: EnvironmentSettings) -> Spec:
        return Spec(
            cpu_millis=self.cpus or defaults.default_cpus,
            memory_bytes=self.memory or defaults.default_memory,
            disk_bytes=self.disk or defaults.default_disk,
            gpus=self.gpus or (1 if self.gpu_memory else 0),
            gpu_memory_bytes=self.gpu_memory,
            kind=self.kind,
            image=self.image,
        )
