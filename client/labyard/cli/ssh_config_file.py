"""Our block in a person's ssh settings. Every byte outside it stays as it is."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from labyard.errors import LabyardError


def read(file: Path) -> str:
    try:
        return file.read_bytes().decode(errors="surrogateescape")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise LabyardError(f"{file} cannot be read: {error.strerror}.") from None


def block(text: str, suffix: str) -> str:
    first, last = map(re.escape, _marks(suffix))
    found = re.search(rf"^{first}\r?\n.*?^{last}(\r?\n|\Z)", text, re.M | re.S)
    return found[0] if found else ""


def with_block(file: Path, text: str, suffix: str, lines: Sequence[str]) -> str:
    """Without `lines`, it is taken out."""
    old, (first, last) = block(text, suffix), _marks(suffix)
    if (text.count(first), text.count(last)) != (bool(old), bool(old)):
        raise LabyardError(
            f"In {file}, the lines that begin with '# labyard' are not one pair, so it is not "
            "clear which settings are your own. Remove Labyard's part by hand, and try again."
        )
    # `Host *` gives the lines that follow back to all hosts.
    whole = [first, *lines, "Host *", last] if lines else []
    new = "".join(line + ("\r\n" if "\r\n" in text else "\n") for line in whole)
    # ssh takes the first value that it finds, and a `Host *` further up could set User.
    return text.replace(old, new) if old else new + text


def write(file: Path, old: str, new: str) -> None:
    """Whole or not at all. A link stays a link."""
    if read(file) != old:
        raise LabyardError(f"{file} has changed in the meantime. Try again.")
    real = file.resolve()
    try:
        real.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=real.parent) as folder:
            draft = Path(folder, real.name)
            draft.touch(0o600)
            draft.write_bytes(new.encode(errors="surrogateescape"))
            if real.exists():
                shutil.copymode(real, draft)
            draft.replace(real)
    except OSError as error:
        raise LabyardError(f"{file} cannot be written: {error.strerror}.") from None


def _marks(suffix: str) -> tuple[str, str]:
    return (
        f"# labyard ({suffix}) begins. `labyard ssh-config` rewrites these lines.",
        f"# labyard ({suffix}) ends.",
    )
