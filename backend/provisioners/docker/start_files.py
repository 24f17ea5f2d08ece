"""The folder that one start's container sees at /.labyard/start, read-only."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from backend.protocol.messages import StartOrder
from backend.provisioners.clusters import files as cluster_files
from backend.provisioners.docker import kit
from backend.provisioners.inside import files

INSIDE = "/.labyard/start"

_SCRIPTS = {
    name: Path(__file__).with_name(f"{name}.sh").read_text() for name in ("init", "system", "sudo")
}
_HELPERS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def write(folder: Path, order: StartOrder, kit_folder: Path, variables: dict[str, str]) -> None:
    remove(folder)
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    (folder / "datasets").mkdir()
    os.mkfifo(folder / "go", 0o600)
    renew(folder, order, kit_folder, variables)


def renew(folder: Path, order: StartOrder, kit_folder: Path, variables: dict[str, str]) -> None:
    """Each file is replaced whole, since the container may be reading it."""
    helpers = [
        f"{option} {kit.INSIDE}/ssh/{helper}"
        for helper, option in _HELPERS.items()
        if (kit_folder / "ssh" / helper).exists()
    ]
    # sshd would give up on X11 for want of ::1.
    sshd_lines = ["UsePAM no", "AddressFamily inet", *helpers]
    given = files.for_start(order, INSIDE, variables, sshd_lines)
    given["sshd_config"] += cluster_files.sshd_lines(order)
    for name, text in (given | _SCRIPTS).items():
        path = folder / f"{name}.new"
        path.touch(0o600)
        path.write_text(text)
        if name in (*files.FOR_THE_OWNER, "sudo"):
            path.chmod(0o755)
        path.replace(folder / name)
    cluster_files.write(folder, order)


def wake(folder: Path, home: str) -> None:
    """Lets the first process go on, unless it has."""
    with suppress(OSError):
        pipe = os.open(folder / "go", os.O_WRONLY | os.O_NONBLOCK)
        os.write(pipe, f"{home}\n".encode())
        os.close(pipe)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
