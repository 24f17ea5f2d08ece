"""Gives the space of a stopped disk's deleted files back to the machine."""

import subprocess

from backend.provisioners.docker.apart import mounted_disk


def main(file: str) -> None:
    subprocess.run(["fstrim", mounted_disk.mount_alone(file)], check=True)
