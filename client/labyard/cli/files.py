"""The commands that copy and list an environment's files."""

import fnmatch
import os
import posixpath
import re
import stat
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from labyard.calls.files import exact_path
from labyard.cli.base import App, connect, examples
from labyard.cli.options import Owner
from labyard.cli.output import counted, say, show_if_json, show_list
from labyard.cli.progress import CopyProgress
from labyard.client import Client
from labyard.errors import IncompleteCopy, LabyardError, Refused, ignoring, with_hint
from labyard.models import Copied, File
from labyard.sizes import size

app = App("Environments")

_REMOTE = re.compile(r"([\w-]+):(.*)", re.DOTALL)


class _Remote(NamedTuple):
    name: str
    path: str


def _remote(typed: str) -> _Remote | None:
    """As for scp, a slash before the colon makes a path local. So does a drive on Windows."""
    match = _REMOTE.fullmatch(typed)
    return _Remote(*match.groups()) if match and not os.path.splitdrive(typed)[0] else None


@app.command(
    epilog=examples(
        "cp train:results.csv .", "cp -r data train:/scratch", "cp 'train:logs/*.txt' logs/"
    )
)
def cp(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...", help="What to copy: paths on this computer, or ENV:PATH."
        ),
    ],
    target: Annotated[
        str, typer.Argument(help="Where to copy it: ENV:PATH, or a path on this computer.")
    ],
    recursive: Annotated[
        bool, typer.Option("--recursive", "-r", "-R", help="Copy folders, with everything in them.")
    ] = False,
    preserve: Annotated[bool, typer.Option("-p", hidden=True)] = True,
    owner: Owner = None,
) -> None:
    """Copy files to or from an environment.

    Write a path in an environment as ENV:PATH, such as train:data.csv. A relative PATH starts in
    your home folder there. You can also copy files out of a stopped environment.

    File permissions and times are kept, and no SSH key is needed. If the name of a local file
    contains a colon, write it as ./NAME.
    """
    if "" in (*sources, target):
        raise typer.BadParameter("A path is empty. Write . for the current folder.")
    remotes, there = [_remote(source) for source in sources], _remote(target)
    if not (all(remotes) and not there) and not (there and not any(remotes)):
        raise typer.BadParameter(
            "One side must be ENV:PATH, and the other on this computer. Write a local name that "
            "has a colon as ./NAME."
        )
    client, copies, has_failed = connect(), list[Copied](), False
    names = [
        found
        for source, remote in zip(sources, remotes, strict=True)
        for found in (_matches(client, remote, owner) if remote else [source])
    ]
    if len(names) > 1 and not _is_folder(client, target, owner):
        raise LabyardError(f"{target} must be an existing folder, to copy several files into it.")
    for source in names:
        try:
            copies.append(_copy(client, source, target, recursive, owner))
        except IncompleteCopy as error:
            has_failed = True
            for line in (*error.problems, f"labyard: {error}"):
                say(line)
        except LabyardError as error:
            is_about_the_file = type(error) is LabyardError or (
                isinstance(error, Refused) and error.code in ("no_such_file", "permission_denied")
            )
            if len(names) == 1 or not is_about_the_file:
                raise
            has_failed = True
            say(f"labyard: {error}")
    if copies and not show_if_json(copies):
        count, total = sum(copy.files for copy in copies), sum(copy.size_bytes for copy in copies)
        where = copies[0].target if len(names) == 1 else target
        say(f"Copied {count:,} {counted(count, 'file').split()[1]} ({size(total)}) to {where}.")
    if has_failed:
        raise typer.Exit(1)


def _copy(client: Client, source: str, target: str, recursive: bool, owner: str | None) -> Copied:
    with CopyProgress(source) as progress:
        shown = progress if progress.is_shown else None
        if remote := _remote(source):
            return client.download(
                *remote, target, owner=owner, recursive=recursive, on_progress=shown
            )
        there = _remote(target)
        assert there
        try:
            return client.upload(
                there.name, source, there.path, owner=owner, recursive=recursive, on_progress=shown
            )
        except Refused as refusal:
            if refusal.code == "disk_full":
                hint = f"Delete some files, or run: labyard resize {there.name} --disk SIZE"
                raise with_hint(refusal, hint) from None
            raise


def _matches(client: Client, remote: _Remote, owner: str | None) -> list[str]:
    """Expand wildcards in the last part of the path, unless a file has that very name."""
    folder, pattern = posixpath.split(remote.path)
    as_typed = [f"{remote.name}:{remote.path}"]
    if not set(pattern) & set("*?["):
        return as_typed
    with ignoring("no_such_file"):
        client.file(*remote, owner=owner)
        return as_typed
    found = [
        f"{remote.name}:{path}"
        for path in map(exact_path, client.files(remote.name, folder, owner=owner))
        if fnmatch.fnmatchcase(name := posixpath.basename(path), pattern)
        if pattern.startswith(".") or not name.startswith(".")
    ]
    return found or as_typed


def _is_folder(client: Client, path: str, owner: str | None) -> bool:
    if not (remote := _remote(path)):
        return Path(path).is_dir()
    with ignoring("no_such_file"):
        return client.file(*remote, owner=owner).kind == "folder"
    return False


@app.command("files", epilog=examples("files train", "files train:/scratch --json"))
def list_files(
    folder: Annotated[
        str,
        typer.Argument(
            metavar="ENV[:PATH]",
            help="The environment and the folder. Without a PATH, your home folder is listed.",
        ),
    ],
    owner: Owner = None,
) -> None:
    """List the files in a folder of an environment. This also works while it is stopped."""
    name, _, path = folder.partition(":")
    show_list(
        connect().files(name, path, owner=owner),
        "The folder is empty.",
        "mode size modified name",
        mode=lambda file: {"folder": "d", "link": "l"}.get(file.kind, "-") + _permissions(file),
        size=lambda file: size(file.size_bytes) if file.kind == "file" else "",
        modified=lambda file: file.modified_at,
        name=lambda file: f"{file.name} -> {file.target}" if file.target else file.name,
    )


def _permissions(file: File) -> str:
    return stat.filemode(file.mode)[1:]
