"""Finds the machine's DNS settings, which its containers use too."""

import json
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

SYSTEMD_STUB, RELAY = IPv4Address("127.0.0.53"), IPv4Address("127.0.53.53")
"""`dns_relay.py` listens at the second, and asks the first."""
RELAY_PORT = 65153
"""With port 53, no DNS server could listen on all of the machine's addresses."""

_SYSTEM = Path("/etc/resolv.conf")
_BEHIND_SYSTEMD = Path("/run/systemd/resolve/resolv.conf")
_DOCKER = Path("/etc/docker/daemon.json")
_DEFAULT = IPv4Address("127.0.0.1")


@dataclass(frozen=True)
class Resolvers:
    servers: tuple[IPv4Address, ...]
    search: tuple[str, ...]
    options: tuple[str, ...]

    @property
    def local(self) -> IPv4Address | None:
        """The server on the machine's loopback, which the firewall offers on the bridge."""
        return next((server for server in self.servers if server.is_loopback), None)

    @property
    def local_port(self) -> int:
        return RELAY_PORT if self.local == RELAY else 53

    def resolv_conf(self, bridge_address: IPv4Address) -> str:
        servers = (bridge_address if server.is_loopback else server for server in self.servers)
        lines = [f"nameserver {server}" for server in dict.fromkeys(servers)]
        lines += [f"search {' '.join(self.search)}"] if self.search else []
        lines += [f"options {' '.join(self.options)}"] if self.options else []
        return "".join(f"{line}\n" for line in lines)


def of_machine() -> Resolvers:
    """Settings in Docker's daemon.json come first, as they do for other containers."""
    system, docker = _read(_SYSTEM), {}
    with suppress(OSError, ValueError):
        docker = json.loads(_DOCKER.read_bytes())
    servers = _addresses(docker.get("dns") or system["nameserver"])
    if SYSTEMD_STUB in servers:
        servers = RELAY, *_addresses(_read(_BEHIND_SYSTEMD)["nameserver"])
    search = (name for name in docker.get("dns-search") or system["search"] if name != ".")
    options = docker.get("dns-opts") or system["options"]
    return Resolvers(servers or (_DEFAULT,), tuple(search), tuple(options))


def system_servers() -> tuple[IPv4Address, ...]:
    """Return each server that the machine itself may ask."""
    listed = [word for file in (_SYSTEM, _BEHIND_SYSTEMD) for word in _read(file)["nameserver"]]
    return _addresses(listed)


def _read(file: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {"nameserver": [], "search": [], "options": []}
    with suppress(OSError):
        for line in file.read_text(errors="replace").splitlines():
            key, *words = line.partition("#")[0].split() or [""]
            if key in ("search", "domain"):
                found["search"] = words
            elif key in found:
                found[key] += words
    return found


def _addresses(words: list[str]) -> tuple[IPv4Address, ...]:
    found = []
    for word in words:
        with suppress(ValueError):  # Containers have no IPv6.
            found.append(IPv4Address(word))
    return tuple(found)
