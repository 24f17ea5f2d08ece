"""The flags that several commands share. The portal reads their values."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

Owner = Annotated[str | None, typer.Option(help="Whose it is, if not yours.")]
Everyone = Annotated[bool, typer.Option("--everyone", help="All that you may see.")]
Fields = dict[str, Any]

SIZE = {
    "cpus": "Such as 4 or 0.5.",
    "memory": "Such as 16G or 512M.",
    "gpus": "How many cards.",
    "gpu_share": "Part of one card, such as 0.5. Nothing stops others on it from taking more.",
    "gpu_memory": "The least on each card, such as 24G.",
    "gpu_models": "Any of these will do, as in A100,H100.",
    "gpu_capability": "The least compute capability, such as 8.0.",
}
SPEC = {
    "preset": "Stands for what is left out. See: labyard presets.",
    "kind": "container, or vm for a kernel of your own.",
    **SIZE,
    "disk": "Such as 50G. Kept when it stops.",
    "image": "See: labyard images list.",
    "datasets": "Only these, as in a,b. '' for none.",
    "architecture": "Such as x86_64 or aarch64.",
    "cpu_vendor": "Such as intel or amd.",
    "cpu_level": "Such as x86-64-v3.",
    "cpu_flags": "All of these, as in avx2,fma.",
    "labels": "All of these, of a machine's.",
    "machine": "This one, by name.",
}
ZONE = {"time_zone": "Of the times, if not yours."}
SPAN = {
    "start": "Such as 'tomorrow 9:00' or now.",
    "end": "Such as 17:00 or 'fri 12:00'.",
    "duration": "Such as 8h or 1d12h.",
    **ZONE,
}

_Command = Callable[..., None]


def with_fields(**helps: str) -> Callable[[_Command], _Command]:
    """Gives a command a flag for each, and hands it those that were set as `fields`."""

    def decorate(command: _Command) -> _Command:
        @functools.wraps(command)
        def with_them(**given: Any) -> None:
            fields = {name: text for name in helps if (text := given.pop(name)) is not None}
            if "datasets" in fields:
                fields["datasets"] = fields["datasets"].replace(",", " ").split()
            command(fields=fields, **given)

        own = inspect.signature(command).parameters
        added = [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=None,
                annotation=Annotated[str | None, typer.Option(help=words)],
            )
            for name, words in helps.items()
        ]
        kept = [one for one in own.values() if one.name != "fields"]
        vars(with_them)["__signature__"] = inspect.Signature([*kept, *added])
        return with_them

    return decorate
