"""The folder that one start's container sees at /.labyard/start, read-only."""

import os
import re
import shlex
import shutil
from pathlib import Path

from backend.protocol.messages import Owner, StartOrder
from backend.protocol.names import one_line
from backend.provisioners.docker import kit

INSIDE = "/.labyard/start"
SSH_PORT = 22

_INIT = Path(__file__).with_name("init.sh").read_text()
_ACCOUNT = Path(__file__).with_name("account.sh").read_text()
_HELPERS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def write(folder: Path, order: StartOrder, kit_folder: Path, variables: dict[str, str]) -> None:
    remove(folder)
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    os.mkfifo(folder / "go", 0o600)
    files = {
        "init": _INIT,
        "account": _ACCOUNT,
        "owner": _variables_of(order.owner),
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


def _variables_of(owner: Owner) -> str:
    groups = {owner.gid: owner.name} | {one.gid: _group_name(one.name) for one in owner.groups}
    variables = {
        "NAME": owner.name,
        "UID": owner.uid,
        "GID": owner.gid,
        "OWN_HOME": owner.home or f"/home/{owner.name}",
        "OWN_SHELL": owner.shell or "",
        "OWN_GROUPS": "\n".join(f"{name}:x:{gid}:{owner.name}" for gid, name in groups.items()),
    }
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items())


def _group_name(name: str) -> str:
    """A directory allows names that would break a line of /etc/group, or make it a comment."""
    return re.sub(r"^[-+#]|[:,]", "_", one_line(name)) or "_"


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
