"""What an environment has and uses while it runs, as people see it."""

from typing import Literal

from pydantic import BaseModel

from backend.protocol.gpus import Card
from backend.protocol.messages import HostStatus
from backend.protocol.mounts import Mounted
from backend.protocol.usage import GuestStatus, Notice
from backend.services.fleet.allocations import Allocation
from backend.services.workloads.environments.records import Record


class UsageView(BaseModel):
    cpus: float
    """The number of CPUs in use."""
    memory_bytes: int
    """The memory in use."""
    disk_bytes: int
    """The disk space in use."""


class CardView(BaseModel):
    uuid: str
    model: str
    memory_bytes: int
    use_percent: int | None
    used_memory_bytes: int | None


class InsideView(BaseModel):
    cards: list[CardView]
    """Its GPUs."""
    home: Literal["lab", "own"] | None
    """Whether its home is the lab's shared one, or is on its own disk."""
    datasets: list[Mounted]
    usage: UsageView | None
    """What its programs and files use now."""
    notices: list[Notice]


def inside_of(record: Record) -> InsideView:
    if not (allocation := record.last) or not record.machine:
        return InsideView(cards=[], home=None, datasets=[], usage=None, notices=[])
    start, host = allocation.start, record.machine.surroundings or HostStatus()
    inside = start.inside or GuestStatus(start_id=start.id)
    if start.ended_at:
        # The reason why a program was killed still matters after the stop.
        notices = [notice for notice in inside.notices if notice.topic == "memory"]
        return InsideView(cards=[], home=inside.home, datasets=[], usage=None, notices=notices)
    gpus = [gpu for gpu in host.cards.found if gpu.uuid in allocation.lease.cards]
    usage = inside.usage
    warnings = [Notice(topic="placement", text=start.warning)] if start.warning else []
    problems = [*_of_mounts(allocation, inside, host), *_of_gpus(gpus)]
    return InsideView(
        cards=[CardView.model_validate(gpu, from_attributes=True) for gpu in gpus],
        home=inside.home,
        datasets=list(inside.datasets),
        usage=usage and UsageView(cpus=usage.cpu_millis / 1000, **usage.model_dump()),
        notices=[*inside.notices, *problems, *warnings],
    )


def _of_mounts(allocation: Allocation, inside: GuestStatus, host: HostStatus) -> list[Notice]:
    missing = [(mount.name, mount.problem) for mount in inside.datasets if mount.problem]
    named = allocation.environment.spec.datasets or ()
    mounted = {mount.name for mount in inside.datasets}
    if inside.home:
        missing += [(name, "you may no longer read it") for name in named if name not in mounted]
    texts = [f'The dataset "{name}" is not available: {why}.' for name, why in missing]
    problems = {check.location: check.problem for check in host.checks if check.problem}
    if inside.home == "lab" and allocation.start.owner.home in problems:
        texts.append(f"Your home is not responding: {problems[allocation.start.owner.home]}.")
    return [Notice(topic="mounts", text=text) for text in texts]


def _of_gpus(gpus: list[Card]) -> list[Notice]:
    texts = [f"Its {gpu.model} has a problem: {gpu.problem}." for gpu in gpus if gpu.problem]
    shared = [gpu.model for gpu in gpus if gpu.outsiders]
    texts += [f"A program outside Labyard also uses its {model}." for model in shared]
    return [Notice(topic="cards", text=text) for text in texts]
