"""The folder that one start's container sees at /.labyard/start, read-only."""

import os
import re
import shlex
import shutil
from pathlib import Path

from backend.protocol.messages import StartOrder
from backend.provisioners.docker import kit

INSIDE = "/.labyard/start"
SSH_PORT = 22

_INIT = Path(__file__).with_name("init.sh").read_text()
_HELPERS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def write(folder: Path, order: StartOrder, kit_folder: Path, variables: dict[str, str]) -> None:
    remove(folder)
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    os.mkfifo(folder / "go", 0o600)
    owner = order.owner
    files = {
        "init": _INIT,
        "owner": f"NAME={shlex.quote(owner.name)}\nUID={owner.uid}\nGID={owner.gid}\n",
        "host_key": order.host_key,
        "authority": order.authority + "\n",
        "principals": order.environment_id + "\n",
        "sshd_config": _sshd_config(kit_folder, variables),
    }
    for name, text in files.items():
        path = folder / name
        path.touch(0o600)
        path.write_text(text)
        # sshd reads the principals as the owner.
        if name == "principals":
            path.chmod(0o644)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def _sshd_config(kit_folder: Path, variables: dict[str, str]) -> str:
    lines = [
        f"Port {SSH_PORT}",
        f"HostKey {INSIDE}/host_key",
        "PidFile none",
        # The only way in is the gateway's certificate for this one environment.
        f"TrustedUserCAKeys {INSIDE}/authority",
        f"AuthorizedPrincipalsFile {INSIDE}/principals",
        "AuthorizedKeysFile none",
        "AuthenticationMethods publickey",
        "PermitRootLogin no",
        # A slip such as `chmod 777 /` must not lock the owner out. These files are read-only.
        "StrictModes no",
        "UsePAM no",
        "PrintMotd no",
        "PrintLastLog no",
        "LogLevel ERROR",
        # All connections come from the gateway, often many at once.
        "MaxStartups 200",
        "MaxSessions 200",
        "AcceptEnv LANG LC_* COLORTERM",
        "Subsystem sftp internal-sftp",
    ]
    lines += [
        f"{option} {kit.INSIDE}/ssh/{helper}"
        for helper, option in _HELPERS.items()
        if (kit_folder / "ssh" / helper).exists()
    ]
    pairs = [
        '"{}"'.format(re.sub(r'(["\\])', r"\\\1", f"{name}={value}"))
        for name, value in variables.items()
        # sshd's settings have no way to write a line break, and the home is the owner's.
        if re.fullmatch(r"\w+", name) and value.isprintable() and name != "HOME"
    ]
    return "\n".join([*lines, f"SetEnv {' '.join(pairs)}" if pairs else "", ""])
