"""Removes a mount point, which ends whatever is mounted on it in other namespaces."""

from pathlib import Path


def main(point: str, link: str | None) -> None:
    """With `link`, a symbolic link to that takes its place at once."""
    Path(point).rmdir()
    if link:
        Path(point).symlink_to(link)
