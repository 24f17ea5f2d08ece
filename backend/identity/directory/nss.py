"""Identities from this host's name service, for labs where SSSD generates the numbers."""

import grp
import os
import pwd
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from backend.identity.directory.entries import Group, Identity
from backend.identity.directory.groups import usable_id
from backend.identity.errors import IncompleteAnswer


def is_the_hosts_own(name: str, form: str) -> bool:
    """NSS answers from /etc/passwd first, and that account is not the directory's person."""
    return form.replace("{name}", name) in _names_in("/etc/passwd")


def has_group(name: str, form: str) -> bool:
    try:
        return grp.getgrnam(form.replace("{name}", name)).gr_name not in _names_in("/etc/group")
    except KeyError:
        return False


def holder_of(number: int) -> str:
    """Describe the directory's account or group with this UID or GID, or return ""."""
    with suppress(KeyError):
        if (name := pwd.getpwuid(number).pw_name) not in _names_in("/etc/passwd"):
            return f'the account "{name}"'
    with suppress(KeyError):
        if (name := grp.getgrgid(number).gr_name) not in _names_in("/etc/group"):
            return f'the group "{name}"'
    return ""


def identity_of(name: str, form: str, listed: Sequence[Group]) -> Identity:
    """`listed` are the directory's groups. They are kept, with the numbers that NSS gives them."""
    nss_name = form.replace("{name}", name)
    try:
        account = pwd.getpwnam(nss_name)
    except KeyError:
        # NSS also gives this answer while SSSD is down.
        raise IncompleteAnswer(
            f"This host does not know {nss_name}. See: getent passwd {nss_name}"
        ) from None
    before, _, after = form.lower().partition("{name}")
    numbers, hosts_own = {}, _names_in("/etc/group")
    for gid in os.getgrouplist(account.pw_name, account.pw_gid):
        with suppress(KeyError):
            if (gr_name := grp.getgrgid(gid).gr_name) not in hosts_own:
                numbers[gr_name.lower().removeprefix(before).removesuffix(after)] = usable_id(gid)
    groups = [Group(group.name, numbers.get(group.name.lower()), group.dn) for group in listed]
    others = numbers.keys() - {group.name.lower() for group in listed}
    groups += [Group(other, numbers[other]) for other in others]
    return Identity(account.pw_uid, account.pw_gid, account.pw_dir, account.pw_shell, tuple(groups))


def _names_in(file: str) -> set[str]:
    return {line.partition(":")[0] for line in Path(file).read_text(errors="replace").splitlines()}
