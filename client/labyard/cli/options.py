"""The flags that several commands share. The portal parses their values."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import Annotated, Any

import typer

from labyard.cli import completion
from labyard.cli.shared_flags import parameter


def _name(of: str, names: Callable[[typer.Context], list[str]]) -> Any:
    return typer.Argument(help=f"The {of}'s name.", autocompletion=names)


EnvironmentName = Annotated[str, _name("environment", completion.environments)]
ReservationName = Annotated[str, _name("reservation", completion.reservations)]
MachineName = Annotated[str, _name("machine", completion.machines)]
PresetName = Annotated[str, _name("preset", completion.presets)]
ImageName = Annotated[str, _name("image", completion.images)]
DatasetName = Annotated[str, _name("dataset", completion.datasets)]
PersonName = Annotated[str, _name("person", completion.people)]
NewName = Annotated[
    str, typer.Argument(help="A name that you choose, of up to 40 letters, digits and hyphens.")
]


Reason = Annotated[
    str | None, typer.Option(help="If it belongs to someone else, the owner is sent this reason.")
]
Owner = Annotated[
    str | None,
    typer.Option(
        help="The owner's user name, if it belongs to someone else.",
        metavar="PERSON",
        autocompletion=completion.owners,
    ),
]
Queue = Annotated[
    bool,
    typer.Option(
        "--queue", help="If not enough resources are free now, wait for them in the queue."
    ),
]
Everyone = Annotated[
    bool, typer.Option("--everyone", help="Also list those that belong to other people.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Purge = Annotated[
    bool, typer.Option("--purge", help="Delete permanently, instead of moving to the trash.")
]
Identity = Annotated[
    str | None,
    typer.Option("--identity", "-i", help="The file of the private SSH key to sign in with."),
]
From = Annotated[
    str | None,
    typer.Option(
        "--from",
        help="Start from a copy of this environment or snapshot. For another person's snapshot, "
        "write OWNER/ENV@SNAPSHOT.",
        metavar="ENV[@SNAPSHOT]",
        autocompletion=completion.sources,
    ),
]
Fields = dict[str, Any]

SIZE = {
    "cpus": "The number of CPUs, such as 4 or 0.5.",
    "memory": "The amount of memory (RAM), such as 16G or 512M.",
    "gpus": "The number of GPUs.",
    "gpu_share": (
        "A fraction of one GPU, such as 0.5. The fraction is not enforced, so others who share "
        "the GPU can use more than theirs."
    ),
    "gpu_memory": "The minimum memory of each GPU, such as 24G.",
    "gpu_models": "The GPU models that you accept, such as A100,H100.",
    "move_scratch": (
        "Whether to copy /scratch when the environment moves to another machine. With false, the "
        "move deletes /scratch."
    ),
    "gpu_capability": "The minimum CUDA compute capability of each GPU, such as 8.0.",
}
SPEC = {
    "preset": (
        "A named size, which gives the values of the flags that you leave out. To list them: "
        "labyard presets"
    ),
    "kind": "Either container (the default) or vm. Choose vm if you need your own Linux kernel.",
    **SIZE,
    "disk": "The size of the disk, such as 50G. The disk is kept when the environment stops.",
    "image": (
        "The image (operating system and software) to start from. To list them: labyard images list"
    ),
    "entrypoint": "Run this program instead of the image's ENTRYPOINT and CMD. Use '' to run none.",
    "datasets": "Mount only these datasets, separated by commas. Use '' to mount none.",
    "architecture": "The CPU architecture, such as x86_64 or aarch64.",
    "cpu_vendor": "The maker of the CPU, such as intel or amd.",
    "cpu_level": "The minimum x86-64 feature level of the CPU, such as x86-64-v3.",
    "cpu_flags": "The CPU must have all of these features, such as avx2,fma.",
    "labels": "The machine must have all of these labels, separated by commas.",
    "machine": "Use only this machine.",
}
VARIABLES = {
    "env": (
        "Set an environment variable. If you give only a NAME, its value is copied from your "
        "shell. You can repeat this flag."
    ),
    "secret": (
        "Set one of your secrets as an environment variable. You can repeat this flag. To store a "
        "secret: labyard secrets set NAME"
    ),
}
STARTUP = {
    **VARIABLES,
    "on_start": "A shell command that runs after each start. Use '' to run none.",
}
PRIORITY = {
    "priority": (
        "The priority in the queue, where higher numbers start first. It can be from -100 up to "
        "the limit in your quota."
    )
}
ZONE = {"time_zone": "The time zone of the times that you give. Default: your own."}
EXTENSION = {
    "duration": "The time to add, such as 8h.",
    "until": "The new end of the guarantee, such as 'fri 18:00'.",
    **ZONE,
}
SPAN = {
    "start": "The start time, such as 'tomorrow 9:00' or now.",
    "end": "The end time, such as 17:00 or 'fri 12:00'.",
    "duration": "The length of time, such as 8h or 1d12h. Use it instead of --end.",
    **ZONE,
}

_HARDWARE = ("architecture", "cpu_vendor", "cpu_level", "cpu_flags", "labels", "machine")
_SECTIONS = {
    **dict.fromkeys(SPEC, "Spec"),
    **dict.fromkeys(STARTUP, "Inside"),
    **dict.fromkeys(_HARDWARE, "Machine requirements"),
    **dict.fromkeys((*SPAN, "until", "weeks", "keep_alive"), "Time"),
}
_KINDS = {
    "NUMBER": "cpus gpus gpu_share gpu_capability gpu_hours priority weeks seats disks most",
    "PERCENT": "lab_percent",
    "SIZE": "memory gpu_memory disk",
    "TIME": "start end until",
    "true|false": "move_scratch",
    "LENGTH": "duration longest grace rest keep_alive lab_percent_for",
    "LIST": "gpu_models datasets cpu_flags labels machines cards",
    "TEXT": "description",
    "PROGRAM": "entrypoint",
    "NAME[=VALUE]": "env",
    "COMMAND": "on_start",
}
_NAMES = {
    "preset": completion.presets,
    "image": completion.images,
    "machine": completion.machines,
    "environment": completion.environments,
}

_Command = Callable[..., None]


def spec_without(*names: str) -> dict[str, str]:
    return {name: text for name, text in SPEC.items() if name not in names}


def _flag(name: str, text: str) -> Any:
    section, names = _SECTIONS.get(name), _NAMES.get(name)
    metavar = next((kind for kind, flags in _KINDS.items() if name in flags.split()), "NAME")
    spellings = ("--env", "-e") if name == "env" else ()
    return typer.Option(
        *spellings, help=text, metavar=metavar, rich_help_panel=section, autocompletion=names
    )


def _type(name: str) -> Any:
    return list[str] | None if name in VARIABLES else str | None


def variable_of(typed: str) -> tuple[str, str]:
    name, has_a_value, value = typed.partition("=")
    if not has_a_value and name not in os.environ:
        raise typer.BadParameter(
            f'The variable "{name}" is not set in this shell. Write {name}=VALUE.',
            param_hint="--env",
        )
    return name, value if has_a_value else os.environ[name]


def _secret_name(typed: str) -> str:
    name, has_a_value, _ = typed.partition("=")
    if has_a_value:
        detail = f"Give only the name. Store the value first, with: labyard secrets set {name}"
        raise typer.BadParameter(detail, param_hint="--secret")
    return name


def with_fields(**helps: str) -> Callable[[_Command], _Command]:
    """Add a flag for each keyword, and pass the flags that were set to the command as `fields`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def wrapper(**given: Any) -> None:
            fields = {name: text for name in helps if (text := given.pop(name)) is not None}
            if "datasets" in fields:
                fields["datasets"] = fields["datasets"].replace(",", " ").split()
            if variables := fields.pop("env", None):
                fields["variables"] = dict(map(variable_of, variables))
            if secrets := fields.pop("secret", None):
                fields["secrets"] = list(map(_secret_name, secrets))
            command(fields=fields, **given)

        own = inspect.signature(command).parameters
        added = [parameter(name, _type(name), _flag(name, text)) for name, text in helps.items()]
        kept = [own[name] for name in own if name != "fields"]
        vars(wrapper)["__signature__"] = inspect.Signature([*kept, *added])
        return wrapper

    return decorate
