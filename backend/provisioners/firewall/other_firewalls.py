"""Lets the traffic of containers through the machine's other firewalls, as Docker does for its own.

Docker and ufw make iptables drop all forwarded packets. Labyard's own rules do the filtering.
"""

import shutil
from collections.abc import Iterable
from contextlib import suppress

from backend.provisioners.interface import ProvisionError
from backend.provisioners.programs import PATH, run

_FORWARD = (
    "-A FORWARD -i labyard+ ! -o labyard+ -j ACCEPT",
    "-A FORWARD -o labyard+ -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT",
)
_LOCAL_DNS = "-A INPUT -i labyard+ -m conntrack --ctstate DNAT --ctorigdstport 53 -j ACCEPT"
_ADMINS_RULES = "-A FORWARD -j DOCKER-USER"


def open_iptables() -> None:
    """Put the rules after the admin's own in DOCKER-USER, and before Docker's and ufw's."""
    if not shutil.which("iptables", path=PATH):
        return
    listed = run("iptables", "--wait", "-S").splitlines()
    others = [rule for rule in listed if rule.startswith("-A FORWARD ") and rule not in _FORWARD]
    ahead = others.index(_ADMINS_RULES) + 1 if _ADMINS_RULES in others else 0
    # Docker moves its own rules to the top whenever it starts.
    first_of_docker = next((rule for rule in others[ahead:] if " -j DOCKER" in rule), None)
    in_time = listed[: listed.index(first_of_docker)] if first_of_docker else listed
    changes = [] if _LOCAL_DNS in listed else [_LOCAL_DNS.replace("-A", "-I", 1)]
    if not all(rule in in_time for rule in _FORWARD):
        changes += [rule.replace("-A", "-D", 1) for rule in listed if rule in _FORWARD]
        changes += [rule.replace("-A FORWARD", f"-I FORWARD {ahead + 1}") for rule in _FORWARD]
    if changes:
        script = "".join(f"{line}\n" for line in ("*filter", *changes, "COMMIT"))
        run("iptables-restore", "--wait", "--noflush", stdin=script)


def join_dockers_zone(bridges: Iterable[str]) -> None:
    """firewalld forwards nothing from a link that is in no zone."""
    if shutil.which("firewall-cmd", path=PATH):
        for bridge in bridges:
            with suppress(ProvisionError):  # It is installed, but does not run.
                run("firewall-cmd", "--zone=docker", f"--change-interface={bridge}")
