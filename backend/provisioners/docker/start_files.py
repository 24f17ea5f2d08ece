"""The folder that one start's container sees at /.labyard/start, read-only."""

import os
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path

from backend.protocol.messages import Owner, StartOrder
from backend.protocol.names import one_line
from backend.provisioners.docker import kit

INSIDE = "/.labyard/start"
SSH_PORT = 22

_INIT = Path(__file__).with_name("init.sh").read_text()
_ACCOUNT = Path(__file__).with_name("account.sh").read_text()
_SYSTEM = Path(__file__).with_name("system.sh").read_text()
_SUDO = Path(__file__).with_name("sudo.sh").read_text()
# sshd reads the principals as the owner.
_FOR_THE_OWNER = ("principals", "profile", "sudo")
_OF_THE_CLIENT = ("LANG",)
_HELPERS = {"sshd-session": "SshdSessionPath", "sshd-auth": "SshdAuthPath"}


def write(folder: Path, order: StartOrder, kit_folder: Path, variables: dict[str, str]) -> None:
    remove(folder)
    folder.mkdir(parents=True)
    folder.chmod(0o755)
    (folder / "datasets").mkdir()
    os.mkfifo(folder / "go", 0o600)
    files = {
        "init": _INIT,
        "account": _ACCOUNT,
        "owner": _variables_of(order.owner) + f"MAY_BE_ROOT={int(order.may_be_root)}\n",
        "profile": "".join(
            f"export {k}={shlex.quote(v)}\n"
            for k, v in variables.items()
            if k not in _OF_THE_CLIENT
        ),
        "sudo": _SUDO,
        "system": _SYSTEM,
        "host_key": order.host_key,
        "authority": order.authority + "\n",
        "principals": order.environment_id + "\n",
        "sshd_config": _sshd_config(kit_folder, variables),
    }
    for name, text in files.items():
        path = folder / name
        path.touch(0o600)
        path.write_text(text)
        if name in _FOR_THE_OWNER:
            path.chmod(0o755)


def wake(folder: Path, home: str) -> None:
    """Lets the first process go on, unless it has."""
    with suppress(OSError):
        pipe = os.open(folder / "go", os.O_WRONLY | os.O_NONBLOCK)
        os.write(pipe, f"{home}\n".encode())
        os.close(pipe)


def remove(folder: Path) -> None:
    if folder.exists():
        shutil.rmtree(folder)


def _variables_of(owner: Owner) -> str:
    groups = {owner.gid: owner.name} | {one.gid: _group_name(one.name) for one in owner.groups}
    variables = {
        "NAME": owner.name,
        "UID": owner.uid,
        "GID": owner.gid,
        "OWN_HOME": owner.home_path,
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
        # sshd's settings have no way to write a line break.
        if value.isprintable()
    ]
    return "\n".join([*lines, f"SetEnv {' '.join(pairs)}" if pairs else "", ""])
