"""What a person may ask for."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from backend.protocol.amounts import CpuMillis, DiskSize, Duration, Memory, Whole
from backend.protocol.names import DatasetName, ImageName, Label
from backend.protocol.spec import Kind, Spec
from backend.services.requests import Request
from backend.settings import EnvironmentSettings


def _as_people_type_it(name: object) -> object:
    """The lab's own names ignore letter case. Docker's have none before a tag."""
    return name.lower() if isinstance(name, str) and not set(name) & set(":/@") else name


class NewEnvironment(Request):
    name: Label
    cpus: CpuMillis | None = None
    memory: Memory | None = None
    disk: DiskSize | None = None
    gpus: Whole = Field(default=0, ge=0, le=1024)
    gpu_memory: Memory | None = None
    kind: Kind = "container"
    image: Annotated[ImageName, BeforeValidator(_as_people_type_it)] | None = None
    datasets: list[DatasetName] | None = Field(default=None, max_length=100)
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
            datasets=None if self.datasets is None else tuple(dict.fromkeys(self.datasets)),
        )
