"""The owner's account and variables, and the settings of an sshd that admits only the gateway."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from backend.protocol.messages import DesiredStart, Owner
from backend.protocol.names import one_line
from backend.provisioners.inside import certificates, network, sudoers

SSH_PORT = 22
# sshd reads the principals, and runs xauth, as the owner.
OWNER_READABLE = ("principals", "profile", "xauth", certificates.FILE, *network.FILES)

SSHD_PID_FILE = "/run/.sshd.pid"
_ACCOUNT = "".join(
    Path(__file__).with_name(f"{name}.sh").read_text() for name in ("edits", "account")
)
_GROUPS = Path(__file__).with_name("groups.awk").read_text()
_XAUTH = Path(__file__).with_name("xauth.sh").read_text()
_CLIENT_VARIABLES = ("LANG",)
_DEFAULTS = {
    "LANG": "C.UTF-8",
    "PATH": sudoers.SYSTEM_PATH,
}
# These libraries count the machine's cores, and not those that they may use.
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_MAX_THREADS")
# An image sets these for its own account, so they are wrong for the owner.
_ACCOUNT_VARIABLES = ("HOME", "USER", "LOGNAME", "SHELL", "HOSTNAME", "TERM")
# The credential is in a file, since it changes while programs run. Neither path is on the disk.
_TOKEN_FILES = {"container": "/.labyard/start/token", "vm": "/run/labyard-token"}


def for_start(
    order: DesiredStart,
    inside: str,
    variables: Mapping[str, str],
    sshd_lines: Sequence[str],
    from_image: Collection[str] = (),
) -> dict[str, str]:
    """Return the files by name. `inside` is the folder in which the environment finds them."""
    of_command = order.command.variables if order.command else {}
    variables, startup = with_the_owners(order, variables), order.startup
    more_names = {*of_command, *startup.secrets}
    for_sudo = sudoers.settings(order.owner.uid, variables, more_names, f"{inside}/sudo-variables")
    accepted = [f"AcceptEnv {name}" for name in startup.sent_with_sessions]
    return {
        **network.files(order),
        "account": _ACCOUNT,
        "groups": _GROUPS,
        "owner": _variables_of(order.owner)
        + assignments(MAY_BE_ROOT=int(order.may_be_root), SUDO_SETTINGS=for_sudo),
        "sudo-variables": sudoers.removed_variables(variables),
        "profile": _profile(variables, {*from_image, *of_command, *startup.variables}, of_command),
        "xauth": _XAUTH,
        "host_key": order.host_key,
        "authority": order.authority + "\n",
        "principals": order.environment_id + "\n",
        "sshd_config": _sshd_config(inside, for_sshd(order, variables), [*accepted, *sshd_lines]),
    }


def with_the_owners(order: DesiredStart, variables: Mapping[str, str]) -> dict[str, str]:
    """Add the owner's variables, which win, and leave out those that a secret replaces."""
    given = {**variables, **order.startup.variables}
    return {name: value for name, value in given.items() if name not in order.startup.secrets}


def for_sshd(order: DesiredStart, variables: Mapping[str, str]) -> dict[str, str]:
    """Leave out the variables that come with each session, since sshd would prefer its own."""
    sent = order.startup.sent_with_sessions
    return {name: value for name, value in variables.items() if name not in sent}


def exports(variables: Mapping[str, str]) -> str:
    pairs = ((name, value) for name, value in variables.items() if is_shell_name(name))
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in pairs)


def on_start_arguments(order: DesiredStart, last_shell: str) -> str:
    """Return the shell words that run the on-start command. It is for bash, if there is one."""
    shell = (
        f'"$(for s in /bin/bash /bin/sh; do [ -x $s ] && echo $s && exit; done; echo {last_shell})"'
    )
    return f"{shell} -c {shlex.quote(order.startup.on_start)} on-start"


def assignments(**variables: object) -> str:
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items())


def is_shell_name(name: str) -> bool:
    return name.isidentifier() and name.isascii()


def _profile(
    variables: Mapping[str, str], inherited: Collection[str], of_command: Mapping[str, str]
) -> str:
    """A login shell keeps the `inherited` variables. The others may have changed with a resize."""
    # /etc/profile has just set a PATH of its own.
    lines = [f"export PATH={shlex.quote(of_command.get('PATH', variables['PATH']))}\n"]
    for name, value in variables.items():
        if is_shell_name(name) and name not in ("PATH", *_CLIENT_VARIABLES):
            unless_set = f'[ "${{{name}+set}}" ] || ' if name in inherited else ""
            lines.append(f"{unless_set}export {name}={shlex.quote(value)}\n")
    return "".join(lines)


def _variables_of(owner: Owner) -> str:
    names: dict[int, str] = {}
    named = ((group.gid, _group_name(group.name)) for group in owner.groups)
    for gid, name in (*named, (owner.gid, owner.name)):
        names.setdefault(gid, f"{name}-{gid}" if name in names.values() else name)
    groups = {owner.gid: names[owner.gid]} | names
    return assignments(
        NAME=owner.name,
        UID=owner.uid,
        GID=owner.gid,
        OWN_HOME=owner.home_path,
        OWN_SHELL=owner.shell or "",
        OWN_GROUPS="\n".join(f"{name}:x:{gid}:{owner.name}" for gid, name in groups.items()),
    )


def _group_name(name: str) -> str:
    """Replace characters that would break a line of /etc/group, or make it a comment."""
    return re.sub(r"^[-+#]|[:,]", "_", one_line(name)) or "_"


def _sshd_config(inside: str, variables: Mapping[str, str], more: Sequence[str]) -> str:
    lines = [
        f"Port {SSH_PORT}",
        f"HostKey {inside}/host_key",
        f"PidFile {SSHD_PID_FILE}",
        # The only way in is the gateway's certificate for this one environment.
        f"TrustedUserCAKeys {inside}/authority",
        f"AuthorizedPrincipalsFile {inside}/principals",
        "AuthorizedKeysFile none",
        "AuthenticationMethods publickey",
        "PermitRootLogin no",
        # A mistake such as `chmod 777 /` must not lock the owner out. These files are read-only.
        "StrictModes no",
        "PrintMotd no",
        "PrintLastLog no",
        "LogLevel ERROR",
        # All connections come from the gateway, often many at once.
        "MaxStartups 200",
        "MaxSessions 200",
        "AcceptEnv LANG LC_* COLORTERM GIT_PROTOCOL TERMINFO_DIRS TMUX_TMPDIR",
        "Subsystem sftp internal-sftp",
        "X11Forwarding yes",
        f"XAuthLocation {inside}/xauth",
        # sshd leaves the socket of a forward behind, which would refuse the next one.
        "StreamLocalBindUnlink yes",
        *more,
    ]
    # The file has no way to write a line break.
    in_one_line = {name: value for name, value in variables.items() if "\n" not in name + value}
    return "\n".join([*lines, sshd_variables(in_one_line), ""])


def sshd_variables(variables: Mapping[str, str]) -> str:
    escaped = (re.sub(r'(["\\])', r"\\\1", f"{name}={value}") for name, value in variables.items())
    return " ".join(["SetEnv", *(f'"{pair}"' for pair in escaped)])


def variables_for(
    order: DesiredStart, cores: int, from_image: Mapping[str, str], from_lab: Mapping[str, str]
) -> dict[str, str]:
    given = {**_DEFAULTS, **dict.fromkeys(_THREADS, str(cores))}
    given |= {name: from_image[name] for name in from_image if name not in _ACCOUNT_VARIABLES}
    given |= {**from_lab, **network.variables(order, from_lab), "LABYARD_ENVIRONMENT": order.name}
    if order.credential:
        given["LABYARD_TOKEN_FILE"] = _TOKEN_FILES[order.spec.kind]
    return {name: value for name, value in given.items() if name and "\0" not in name + value}
