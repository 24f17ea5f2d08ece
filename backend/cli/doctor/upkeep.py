"""What keeps a lab's data safe."""

import shutil
import stat
import time
from pathlib import Path
from urllib.parse import urlsplit

from backend.checkup import Report
from backend.protocol.quantities import GIB, show_size
from backend.services import backups
from backend.services.lab import Lab
from backend.settings.values import is_loopback

_DAY = 86400
_OLDEST_BACKUP = 2 * _DAY


def check_upkeep(report: Report, lab: Lab, folder: Path) -> None:
    if folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        report.warn("folder", f"Others may open {folder}. Run: chmod 700 {folder}")
    if (free := shutil.disk_usage(folder).free) < GIB:
        report.warn("folder", f"Only {show_size(free)} is free in {folder}. Make room there.")
    portal = lab.settings.portal
    if portal.url.startswith("http:") and not (
        is_loopback(urlsplit(portal.url).hostname) and is_loopback(portal.listen)
    ):
        report.warn(
            "tls",
            "Passwords and keys cross the network in the clear. Put a proxy with TLS in front of "
            "the portal, and set portal.public_url to its address.",
        )
    made = [one.stat().st_mtime for one in backups.usual_ones(folder, "lab")]
    if (age := time.time() - max(made, default=0)) < _OLDEST_BACKUP:
        report.ok("backup", f"The newest is {age // 3600:.0f} hours old. Keep a copy elsewhere.")
    else:
        report.note(
            "backup",
            f"{folder / backups.FOLDER} has none of the last two days. Unless you keep them "
            "elsewhere, run this daily: labyard-server backup --keep 14",
        )
