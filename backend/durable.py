"""Makes what was written outlast a power cut."""

import os
from pathlib import Path


def flush(file_or_folder: Path) -> None:
    descriptor = os.open(file_or_folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
