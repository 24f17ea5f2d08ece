"""After a repair, puts what e2fsck found where the disk's owner can see it."""

import os
import time
from pathlib import Path

from backend.provisioners.docker.apart import mounted_disk


def main(file: str) -> int:
    """Return how many files and folders have lost their names."""
    top = mounted_disk.mount_alone(file)
    upper, lost = top / "upper", top / "lost+found"
    if not _is_a_folder(lost):
        return 0
    mounted_disk.release_spare_inodes(top)
    if not _is_a_folder(upper):
        upper.unlink(missing_ok=True)
        # All of the environment's files may be one of the folders that were found.
        whole = [x for x in lost.iterdir() if _is_a_folder(x) and _is_a_folder(x / ".labyard")]
        if whole:
            whole[0].rename(upper)
        upper.mkdir(exist_ok=True)
    if count := sum(1 for _ in lost.iterdir()):
        shown = upper / "lost+found"
        if os.path.lexists(shown):  # From an earlier repair.
            shown = upper / f"lost+found.{int(time.time())}"
        lost.chmod(0o755)
        lost.rename(shown)
        lost.mkdir(mode=0o700)
    return count


def _is_a_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()
