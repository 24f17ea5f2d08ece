"""Removes a mount point, which ends whatever is mounted on it in other namespaces."""

from pathlib import Path


def main(point: str) -> None:
    Path(point).rmdir()
