"""Shell completion, including the names of environments and other objects in the lab."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal

import typer
from typer._completion_shared import get_completion_script

from labyard.cli.base import App, examples
from labyard.client import Client
from labyard.errors import LabyardError

app = App("Your account")

_TIMEOUT_SECONDS = 2
Shell = Literal["bash", "zsh", "fish", "powershell"]


@app.command(
    epilog=examples("completion bash >> ~/.bashrc", "completion zsh > ~/.zfunc/_labyard"), shared=()
)
def completion(
    shell: Annotated[Shell, typer.Argument(help="Your shell: bash, zsh, fish or powershell.")],
) -> None:
    """Print a shell script that lets the Tab key complete commands, flags and names."""
    variable = "_LABYARD_COMPLETE"
    print(get_completion_script(prog_name="labyard", complete_var=variable, shell=shell))


def _completer(
    fetch: Callable[[Client, str | None], Iterable[Any]],
    attribute: str = "name",
    given: str = "owner",
) -> Callable[[typer.Context], list[str]]:
    def complete(ctx: typer.Context) -> list[str]:
        try:
            with Client(timeout=_TIMEOUT_SECONDS) as client:
                names = {getattr(item, attribute) for item in fetch(client, ctx.params.get(given))}
        except LabyardError:
            return []  # An error would land in the middle of the line that is being typed.
        # A shell expands what it is given here.
        return sorted(name for name in names if re.fullmatch(r"[\w.@/-]+", name))

    return complete


environments = _completer(lambda lab, owner: lab.environments(owner=owner))
trashed = _completer(lambda lab, owner: lab.trash(owner=owner, limit=500))
clusters = _completer(lambda lab, owner: lab.clusters(owner=owner))
owners = _completer(lambda lab, _: lab.environments(everyone=True), "owner")
reservations = _completer(
    lambda lab, owner: (
        item for item in lab.reservations(everyone=bool(owner)) if owner in (None, item.owner)
    )
)
machines = _completer(lambda lab, _: lab.machines())
presets = _completer(lambda lab, _: lab.presets())
images = _completer(lambda lab, _: lab.images())
datasets = _completer(lambda lab, _: lab.datasets())
people = _completer(lambda lab, _: lab.people())
snapshots = _completer(lambda lab, environment: lab.snapshots(environment), given="environment")
sources = _completer(lambda lab, _: lab.snapshots(), "reference")
