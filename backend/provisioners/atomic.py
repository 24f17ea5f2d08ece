"""Creates and removes files and folders atomically, so that a crash leaves nothing half done."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from backend.durable import flush
from backend.provisioners.programs import run

_UNFINISHED = ".unfinished"


@contextmanager
def atomic_folder(folder: Path) -> Iterator[Path]:
    """Yield a draft that takes the name `folder` once all of it is safely stored."""
    draft = _draft(folder)
    draft.mkdir(parents=True)
    try:
        yield draft
        _flush(draft)
        draft.rename(folder)
        flush(folder.parent)
    finally:
        remove_folder(draft)


def write_atomic(file: Path, text: str, lasting: bool = True) -> None:
    draft = file.with_name(file.name + _UNFINISHED)
    draft.touch(mode=0o600)
    with draft.open("w") as opened:
        opened.write(text)
        opened.flush()
        if lasting:
            os.fsync(opened.fileno())
    draft.replace(file)


def write_owned(file: Path, text: str, mode: int, uid: int, gid: int) -> None:
    """Replace a file that an environment may be reading."""
    draft = file.with_name(f"{file.name}.new")
    draft.touch(0o600)
    draft.write_text(text)
    os.chown(draft, uid, gid)
    draft.chmod(mode)
    draft.replace(file)


def read_if_exists(file: Path) -> str:
    with suppress(FileNotFoundError):
        return file.read_text()
    return ""


def read_state(file: Path) -> dict[str, Any]:
    """Read a JSON object that was written without a sync. After a power cut it may be empty."""
    with suppress(ValueError):
        return dict(json.loads(read_if_exists(file)))
    return {}


def remove_atomic(folder: Path) -> None:
    draft = _draft(folder)
    if folder.exists():
        folder.rename(draft)
        remove_folder(draft)


def finished_folders(parent: Path) -> list[Path]:
    return sorted(path for path in parent.glob("*") if path.suffix != _UNFINISHED)


def _draft(folder: Path) -> Path:
    draft = folder.with_name(folder.name + _UNFINISHED)
    remove_folder(draft)
    return draft


def _flush(draft: Path) -> None:
    entries = list(draft.iterdir())
    if any(entry.is_dir() for entry in entries):
        # For a tree of files, one flush of the file system is far quicker than one for each.
        run("sync", "--file-system", draft, timeout=3600)
    else:
        for path in (*entries, draft):
            flush(path)


def remove_folder(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)
