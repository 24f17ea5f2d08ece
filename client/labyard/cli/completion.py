"""Completion in a shell, of the lab's names too."""

import re
from collections.abc import Callable, Iterable
from enum import Enum
from typing import Annotated

import typer
from typer._completion_shared import get_completion_script

from labyard.cli.help import examples
from labyard.client import Client
from labyard.errors import LabyardError

app = typer.Typer()

_SECONDS_OF_PATIENCE = 2


class Shell(str, Enum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"
    POWERSHELL = "powershell"


@app.command(epilog=examples("completion bash >> ~/.bashrc", "completion zsh > ~/.zfunc/_labyard"))
def completion(
    shell: Annotated[Shell, typer.Argument(help="bash, zsh, fish or powershell.")],
) -> None:
    """Print the script that makes Tab complete commands, flags and names."""
    variable = "_LABYARD_COMPLETE"
    print(get_completion_script(prog_name="labyard", complete_var=variable, shell=shell.value))


def _from_the_lab(
    names: Callable[[Client, str | None], Iterable[str]],
) -> Callable[[typer.Context], list[str]]:
    def complete(ctx: typer.Context) -> list[str]:
        try:
            with Client(timeout=_SECONDS_OF_PATIENCE) as client:
                found = sorted(set(names(client, ctx.params.get("owner"))))
        except LabyardError:
            return []  # An error would land in the middle of the line that is being typed.
        # A shell expands what it is given here.
        return [name for name in found if re.fullmatch(r"[\w.-]+", name)]

    return complete


environments = _from_the_lab(lambda lab, owner: (x.name for x in lab.environments(owner=owner)))
trashed = _from_the_lab(lambda lab, owner: (x.name for x in lab.trash(owner=owner, limit=500)))
clusters = _from_the_lab(lambda lab, owner: (one.name for one in lab.clusters(owner=owner)))
owners = _from_the_lab(lambda lab, _: (one.owner for one in lab.environments(everyone=True)))
reservations = _from_the_lab(
    lambda lab, owner: (
        one.name for one in lab.reservations(everyone=bool(owner)) if owner in (None, one.owner)
    )
)
machines = _from_the_lab(lambda lab, _: (one.name for one in lab.machines()))
presets = _from_the_lab(lambda lab, _: (one.name for one in lab.presets()))
images = _from_the_lab(lambda lab, _: (one.name for one in lab.images()))
datasets = _from_the_lab(lambda lab, _: (one.name for one in lab.datasets()))
people = _from_the_lab(lambda lab, _: (one.name for one in lab.people()))
