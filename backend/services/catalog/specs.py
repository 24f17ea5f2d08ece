"""Completes the fields of a request to a whole spec, and shows a spec to people."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from sqlmodel import Session, select

from backend.protocol import hardware
from backend.protocol.amounts import CpuMillis, DiskSize, Memory, MemoryOrZero, Whole
from backend.protocol.images import is_a_disk
from backend.protocol.names import DatasetName, ImageName, Label, any_case
from backend.protocol.quantities import (
    GIB,
    MIB,
    exact_number,
    exact_size,
    from_seconds,
    quoted,
    show_resources,
    show_size,
)
from backend.protocol.spec import LEAST_VM_MEMORY, WHOLE_GPU, Hardware, Kind, Spec
from backend.services.catalog import dataset_access, image_records, secret_records, variables
from backend.services.core import Actor, Invalid, Lab, Request
from backend.services.core.actors import EnvironmentScope
from backend.services.fleet import capacity, machine_cache
from backend.store.tables import Person, Preset

_SPEC_NAMES = {
    **{"cpus": "cpu_millis", "memory": "memory_bytes", "disk": "disk_bytes"},
    **{"gpu_share": "card_millis", "gpu_memory": "gpu_memory_bytes"},
    **{name: name for name in ("gpus", "kind", "image", "entrypoint", "datasets", "move_scratch")},
}
NO_DATASETS = "-"
"""Means no datasets in a form, where an empty field means all datasets."""
NO_ENTRYPOINT = "-"
"""Means the same as "", which a form cannot tell from a field that was left out."""
_GPU_FIELDS = ("gpu_share", "gpu_memory", "gpu_models", "gpu_capability")


def _typed_image_name(name: object) -> object:
    """The lab's own names ignore letter case, and Docker's have no capitals before the tag."""
    if isinstance(name, str) and is_a_disk(name):
        raise ValueError("must be a name. An admin adds a URL or a path to the catalogue first")
    return name.lower() if isinstance(name, str) and not set(name) & set(":/@") else name


TypedImageName = Annotated[ImageName, BeforeValidator(_typed_image_name)]


def _check_entrypoint(program: str) -> str:
    if program == NO_ENTRYPOINT:
        return ""
    if program.startswith(("-", "[")) or program != program.strip() or not program.isprintable():
        raise ValueError(f"must be the name or the path of one program, not {quoted(program)}")
    return program


def _rounded_for_vm(spec: Spec) -> Spec:
    """Round up to whole CPUs and megabytes, and refuse what only a container can have."""
    if spec.entrypoint:
        raise Invalid(
            "entrypoint is for containers. A VM starts its own system.", field="entrypoint"
        )
    if spec.card_millis < WHOLE_GPU:
        raise Invalid("gpu_share is for containers. A VM needs whole GPUs.", field="gpu_share")
    if spec.memory_bytes < LEAST_VM_MEMORY:
        least, asked = show_size(LEAST_VM_MEMORY), show_size(spec.memory_bytes)
        raise Invalid(f"memory must be {least} or more for a VM, not {asked}.", field="memory")
    units = {"cpu_millis": 1000, "memory_bytes": MIB, "disk_bytes": MIB}
    return spec.model_copy(
        update={name: -(-getattr(spec, name) // unit) * unit for name, unit in units.items()}
    )


class SizeFields(Request):
    """The fields that may differ from one start of an environment to the next."""

    cpus: CpuMillis | None = None
    memory: Memory | None = None
    gpus: Annotated[Whole, Field(ge=0, le=1024)] | None = None
    gpu_share: hardware.GpuFraction | None = None
    """A fraction of one GPU. It is not enforced, so a program can use more than its fraction."""
    gpu_memory: MemoryOrZero | None = None
    """The minimum memory of each GPU. 0 removes an earlier minimum."""
    gpu_models: hardware.Models | None = None
    """The GPU models that are acceptable, such as A100 and H100."""
    gpu_capability: hardware.Capability | None = None
    """The minimum CUDA compute capability of each GPU, such as 8.0."""
    move_scratch: bool | None = None
    """Whether to copy /scratch when it moves to another machine. With false, /scratch is deleted.
    """

    def over(self, base: Spec) -> Spec:
        """Return a spec that takes the fields that were left out from `base`."""
        given: dict[str, Any] = {
            name: tuple(dict.fromkeys(value)) if isinstance(value, list) else value
            for name, value in self
            if value is not None
        }
        if given.get("image", base.image) != base.image:
            given.setdefault("entrypoint", None)  # The base's was chosen for another image.
        if self.gpu_memory == 0:
            given["gpu_memory"] = None
        if self.gpus == 0:
            given |= {"gpu_memory": None, "gpu_models": (), "gpu_capability": None}
            given["gpu_share"] = WHOLE_GPU
        elif any(given.get(name) for name in _GPU_FIELDS):
            given["gpus"] = self.gpus or (1 if self.gpu_share else base.gpus) or 1
        if self.gpus is not None:
            given.setdefault("gpu_share", WHOLE_GPU)
        wanted = {name: value for name, value in given.items() if name in Hardware.model_fields}
        values = {_SPEC_NAMES[name]: value for name, value in given.items() if name in _SPEC_NAMES}
        spec = base.model_copy(
            update=values | {"hardware": base.hardware.model_copy(update=wanted)}
        )
        if spec.gpus > 1 and spec.card_millis < WHOLE_GPU:
            raise Invalid(
                "gpu_share is a fraction of one GPU, so gpus must be 1.", field="gpu_share"
            )
        return _rounded_for_vm(spec) if spec.kind == "vm" else spec


class SpecFields(SizeFields):
    preset: Label | None = None
    """A named size, which gives the values of the fields that are left out."""
    disk: DiskSize | None = None
    """The size of the disk, such as 50G."""
    architecture: hardware.Architecture | None = None
    cpu_vendor: hardware.Vendor | None = None
    """The maker of the CPU, such as intel or amd."""
    cpu_flags: hardware.Flags | None = None
    """The CPU must have all of these features, such as avx2."""
    cpu_level: hardware.Level | None = None
    """The minimum x86-64 feature level of the CPU, such as x86-64-v3."""
    labels: hardware.Labels | None = None
    """The machine must have all of these labels."""
    machine: Label | None = None
    """Use only this machine."""
    kind: Annotated[Kind, BeforeValidator(any_case)] | None = None
    """Either `container`, which is the default, or `vm`."""
    image: TypedImageName | None = None
    """The name of the image to start from."""
    entrypoint: Annotated[str, Field(max_length=4096), AfterValidator(_check_entrypoint)] | None = (
        None
    )
    """A program that replaces the image's ENTRYPOINT and CMD, as in `docker run`. "" for none."""
    datasets: list[DatasetName] | None = Field(default=None, max_length=100)
    """Mount only these datasets. An empty list mounts none."""


class FromSnapshot(Request):
    from_: str | None = Field(default=None, alias="from", max_length=400)
    """Start from a copy of ENV@SNAPSHOT, of OWNER/ENV@SNAPSHOT, or of ENV as it is now."""


def typed(spec: Spec) -> dict[str, str]:
    """Return the form fields that would give exactly this spec."""
    wanted, is_shared = spec.hardware, spec.card_millis < WHOLE_GPU
    return {
        "cpus": exact_number(spec.cpu_millis / 1000),
        "memory": exact_size(spec.memory_bytes),
        "disk": exact_size(spec.disk_bytes),
        "gpus": str(spec.gpus or ""),
        "gpu_share": exact_number(spec.card_millis / WHOLE_GPU) if is_shared else "",
        "gpu_memory": exact_size(spec.gpu_memory_bytes) if spec.gpu_memory_bytes else "",
        "gpu_models": ", ".join(wanted.gpu_models),
        "gpu_capability": ".".join(map(str, wanted.gpu_capability or ())),
        "move_scratch": "" if spec.move_scratch else "false",
        "architecture": wanted.architecture or "",
        "cpu_vendor": wanted.cpu_vendor or "",
        "cpu_flags": ", ".join(wanted.cpu_flags),
        "cpu_level": f"v{wanted.cpu_level}" if wanted.cpu_level else "",
        "labels": ", ".join(wanted.labels),
        "machine": wanted.machine or "",
        "kind": "vm" if spec.kind == "vm" else "",
        "image": spec.image or "",
        "entrypoint": NO_ENTRYPOINT if spec.entrypoint == "" else spec.entrypoint or "",
        "datasets": NO_DATASETS if spec.datasets == () else ", ".join(spec.datasets or ()),
        "variables": variables.as_lines(spec.variables),
        "on_start": spec.on_start,
    }


def spec_of(lab: Lab, session: Session, fields: SpecFields, base: Spec | None = None) -> Spec:
    """Fields that are left out come from the preset, from `base`, or from the lab's defaults."""
    if fields.image and not fields.kind and image_records.is_for_vms(session, fields.image):
        fields = fields.model_copy(update={"kind": "vm"})
    preset = _preset(session, fields)
    spec = fields.over(preset.spec if preset else base or _defaults(lab, session, fields))
    if preset and base:  # A preset adds to the variables and secrets that are there.
        of_preset, spec = dict(spec.variables), spec.with_startup_of(base)
        spec = variables.merged(spec, of_preset, on_start=preset.spec.on_start or None)
    if isinstance(fields, variables.StartupFields):
        spec = fields.applied_to(spec)
    # An editing form sends the present size back, which is not a new choice.
    if fields.disk and not (base and base.disk_bytes == spec.disk_bytes):
        return spec.model_copy(update={"disk_is_exact": True})
    return spec


def duration_of(session: Session, fields: SpecFields) -> timedelta | None:
    """Return the preset's duration."""
    preset = _preset(session, fields)
    return from_seconds(preset.duration_seconds) if preset else None


def with_names_looked_up(lab: Lab, session: Session, actor: Actor, spec: Spec) -> Spec:
    owner = session.get_one(Person, actor.id)
    readable = dataset_access.rights_of(lab, session, owner, machine_cache.all_datasets(session))
    for name in spec.datasets or ():
        if name not in readable:
            raise Invalid(
                f"datasets names {quoted(name)}, and you may read no dataset of that name. Yours "
                f"are: {', '.join(readable) or 'none'}.",
                field="datasets",
            )
    secret_records.must_exist(session, actor, spec)
    origin = (
        image_records.origin_of(lab, session, actor, spec.image, spec.kind) if spec.image else None
    )
    spec = spec.model_copy(update={"origin": origin})
    return _within(actor.environment, spec) if actor.environment else spec


def _within(scope: EnvironmentScope, spec: Spec) -> Spec:
    """Work that an environment asks for gets no dataset or machine's image that it lacks itself."""
    own = scope.spec
    if own.datasets is not None:
        if more := sorted({*(spec.datasets or ()), *spec.mentioned_datasets} - {*own.datasets}):
            raise scope.refusal(f'cannot use the dataset {more[0]}, since "{scope.name}" lacks it')
        if spec.datasets is None:
            spec = spec.model_copy(update={"datasets": own.datasets})
    if not spec.image or spec.origin:
        return spec
    is_limited = own.public_image_only or spec.image != own.image
    return spec.model_copy(update={"public_image_only": is_limited})


def _preset(session: Session, fields: SpecFields) -> Preset | None:
    if fields.preset is None:
        return None
    if preset := session.get(Preset, fields.preset):
        return preset
    names = (
        ", ".join(map(quoted, session.exec(select(Preset.name).order_by(Preset.name)))) or "none"
    )
    raise Invalid(f"preset cannot be {quoted(fields.preset)}: the lab has {names}.", field="preset")


def _defaults(lab: Lab, session: Session, fields: SpecFields) -> Spec:
    """With GPUs, the default CPUs and memory grow, up to half of their share of any machine."""
    defaults = lab.settings.environments
    sizes = {"memory_bytes": defaults.default_memory, "disk_bytes": defaults.default_disk}
    plain = Spec.model_validate({"cpu_millis": defaults.default_cpus, "entrypoint": None, **sizes})
    if not (spec := fields.over(plain)).gpus or (fields.cpus and fields.memory):
        return plain
    gpus = spec.gpu_millis / WHOLE_GPU
    cpu, memory = capacity.fleet(lab, session, "all").least_per_gpu(spec)
    cpu, memory = min(defaults.cpus_per_gpu, cpu / 2), min(defaults.memory_per_gpu, memory / 2)
    cpu = max(defaults.default_cpus, int(cpu * gpus) // 1000 * 1000)
    memory = max(defaults.default_memory, int(memory * gpus) // GIB * GIB)
    return plain.model_copy(update={"cpu_millis": cpu, "memory_bytes": memory})


class SpecView(BaseModel):
    kind: Kind
    image: str | None
    entrypoint: str | None = None
    """The program that replaces the image's ENTRYPOINT and CMD. "" means that there is none."""
    cpus: float
    memory_bytes: int
    overhead_bytes: int
    """The memory that a VM's lease holds in addition to what the VM sees."""
    disk_bytes: int
    """The size of the disk."""
    gpus: int
    gpu_share: float | None
    """The fraction of one GPU, if it does not have whole GPUs."""
    gpu_memory_bytes: int | None = None
    """The minimum memory of each GPU."""
    move_scratch: bool
    """Whether /scratch is copied when it moves to another machine."""
    needs: list[str]
    """The other requirements on the machine and its GPUs, in words."""
    size: str
    """All amounts, in words."""


def view_of(spec: Spec) -> SpecView:
    resources = show_resources(spec.cpu_millis, spec.memory_bytes, spec.gpu_millis)
    size = f"{resources.replace(' and ', ', ')} and {show_size(spec.disk_bytes)} of disk"
    return SpecView(
        kind=spec.kind,
        image=spec.image,
        entrypoint=spec.entrypoint,
        cpus=spec.cpu_millis / 1000,
        memory_bytes=spec.memory_bytes,
        overhead_bytes=spec.leased_memory_bytes - spec.memory_bytes,
        disk_bytes=spec.disk_bytes,
        gpus=spec.gpus,
        gpu_share=spec.card_millis / WHOLE_GPU if spec.card_millis < WHOLE_GPU else None,
        gpu_memory_bytes=spec.gpu_memory_bytes,
        move_scratch=spec.move_scratch,
        needs=_needs(spec),
        size=f"a VM with {size}" if spec.kind == "vm" else size,
    )


def _needs(spec: Spec) -> list[str]:
    wanted = spec.hardware
    needs = (
        wanted.machine and f"the machine {wanted.machine}",
        wanted.architecture,
        wanted.cpu_vendor and f"a CPU by {wanted.cpu_vendor}",
        wanted.cpu_level and f"x86-64-v{wanted.cpu_level}",
        *wanted.cpu_flags,
        " or ".join(wanted.gpu_models),
        spec.gpu_memory_bytes and f"{show_size(spec.gpu_memory_bytes)} on each GPU",
        wanted.gpu_capability and "compute capability {}.{}".format(*wanted.gpu_capability),
        *(f"the label {label}" for label in wanted.labels),
    )
    return [need for need in needs if isinstance(need, str) and need]
