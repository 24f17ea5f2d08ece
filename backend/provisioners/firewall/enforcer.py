"""Installs the firewall rules, and installs them again if something removes them."""

import logging
import re
import socket
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path
from urllib.parse import urlsplit

from backend.protocol.firewall import NFS_PORTS, FirewallConfig, LentFirewall, Opening
from backend.provisioners import resolvers, routes
from backend.provisioners.firewall import generation, rules
from backend.provisioners.firewall.rules import AllowRule, Bridge, Forward, Plan
from backend.provisioners.interface import ProvisionError, explain_errors
from backend.provisioners.isolated import kernel
from backend.provisioners.programs import run
from backend.settings.values import is_loopback

log = logging.getLogger(__name__)

_SECONDS_TO_REMEMBER_A_NAME = 60
_SECONDS_TO_ANSWER = 3
_OTHER_BRIDGE = re.compile(r"br-(?![0-9a-f]{12})[\w.-]+$")
_NOT_INSTALLED = "The firewall rules are not installed. "


class Firewall:
    def __init__(self, agents_portal_url: str) -> None:
        self.order = FirewallConfig()
        self._agents_url = agents_portal_url
        self._names: dict[str, tuple[float, list[IPv4Network]]] = {}
        self._rpc_ports = RpcPorts()
        self._lock = threading.Lock()
        self._installed: dict[str, tuple[Plan, str]] = {}
        """This is keyed by bridge name."""
        self.docker_bridges: frozenset[str] = frozenset()
        self._generation: int | None = None
        self._in_place: dict[str, Plan | frozenset[Forward]] = {}
        """What the kernel is known to have at that generation, by table."""

    def ensure(self, bridge: Bridge) -> None:
        """Return once the bridge's rules match the desired state."""
        with self._lock:
            self._install(self._plan(bridge))

    def forward(self, bridge: Bridge, forwards: Callable[[], Iterable[Forward]]) -> None:
        """Return once exactly these ports are forwarded. Waiting callers share one change."""
        with self._lock, explain_errors(_NOT_INSTALLED):
            if not self._is_in_place(
                key := f"{bridge.name} ports", wanted := frozenset(forwards())
            ):
                self._apply(rules.forwarding_script(bridge, wanted))
                self._in_place[key] = wanted

    def ensure_lent(self, bridge: Bridge, tenants: Mapping[IPv4Address, LentFirewall]) -> None:
        """Install the rules for lent containers, without the openings that people get."""
        allow_rules = [
            rule
            for address, settings in tenants.items()
            for rule in self._allow_rules(settings.openings, address)
        ]
        outside_access = frozenset(
            address for address, settings in tenants.items() if settings.outside
        )
        with self._lock:  # Lock only now, so that no start waits for the name lookups.
            self._install(
                replace(
                    self._base_plan(bridge),
                    allow_rules=tuple(allow_rules),
                    outside_access=outside_access,
                )
            )

    def variables(self, bridge: Bridge) -> dict[str, str]:
        """Return the variables that tell an environment where the portal and the gateway are."""
        url, (portal, gateway) = urlsplit(self._url), self._portal_endpoints()
        hosts = [
            str(bridge.address) if is_loopback(endpoint.host) else endpoint.host
            for endpoint in (portal, gateway)
        ]
        return {
            "LABYARD_URL": self._url
            if hosts[0] == portal.host
            else f"{url.scheme}://{hosts[0]}:{portal.first_port}",
            "LABYARD_SSH_HOST": hosts[1],
            "LABYARD_SSH_PORT": str(gateway.first_port),
        }

    def host_names(self, bridge: Bridge) -> dict[str, str]:
        """Return the addresses, by name, that an environment needs in its /etc/hosts.

        DNS may not know a name that the machine has in its own /etc/hosts. Installers also put a
        machine's own name on 127.0.1.1 there. The portal's certificate matches only the name.
        """
        listed = _names_in_hosts_file()
        found = {
            endpoint.host: str(networks[0].network_address)
            for endpoint in self._portal_endpoints()
            if endpoint.host.lower() in listed and not is_loopback(endpoint.host)
            if (networks := self._networks(endpoint.host))
        }
        return found | {name: str(bridge.address) for name, _ in self._named_local_endpoints()}

    def refresh_lookups(self) -> None:
        """Refresh names and ports here, so that `ensure` waits for DNS at most once for a name."""
        for name, (when, _) in list(self._names.items()):
            if time.monotonic() - when > _SECONDS_TO_REMEMBER_A_NAME:
                self._look_up(name)
        servers = (found for name in self.order.nfs_servers for found in self._networks(name))
        self._rpc_ports.look_up(server.network_address for server in servers)

    @property
    def _url(self) -> str:
        return self.order.portal_url or self._agents_url

    def _portal_endpoints(self) -> list[Opening]:
        url, order = urlsplit(self._url), self.order
        port = url.port or (443 if url.scheme == "https" else 80)
        places = ((url.hostname, port), (order.gateway_host or url.hostname, order.gateway_port))
        return [Opening(host=host or "", first_port=port, last_port=port) for host, port in places]

    def _local_endpoints(self) -> list[tuple[str, int]]:
        """Return the host and port of the portal and the gateway, if they resolve to loopback."""
        return [
            (endpoint.host, endpoint.first_port)
            for endpoint in self._portal_endpoints()
            if any(network.is_loopback for network in self._networks(endpoint.host))
        ]

    def _named_local_endpoints(self) -> list[tuple[str, int]]:
        return [(host, port) for host, port in self._local_endpoints() if not is_loopback(host)]

    def _install(self, plan: Plan) -> None:
        bridge = plan.bridge
        if not self._is_in_place(bridge.name, plan):
            with explain_errors(_NOT_INSTALLED):
                self._compare_and_install(plan)
            self._in_place[bridge.name] = plan
        if plan.to_loopback or plan.local_resolver:
            # The rules let only those ports through, and no environment can route there itself.
            with suppress(FileNotFoundError):
                Path(f"/proc/sys/net/ipv4/conf/{bridge.name}/route_localnet").write_text("1")

    def _compare_and_install(self, plan: Plan) -> None:
        bridge, installed = plan.bridge, self._installed.get(plan.bridge.name)
        if installed == (plan, listing := _listing(bridge)):
            return
        if installed and installed[1] != listing:
            log.warning("The firewall rules were changed from outside. Restoring them.")
        self._apply(rules.script(plan))
        self._installed.pop(bridge.name, None)
        listing = _listing(bridge)
        # Otherwise rules that were removed just now would be recorded as correct.
        if not rules.is_complete(listing):
            raise ProvisionError("Another program removes them.")
        self._installed[bridge.name] = plan, listing

    def _is_in_place(self, table: str, wanted: Plan | frozenset[Forward]) -> bool:
        if (now := generation.current()) is None or now != self._generation:
            self._generation, self._in_place = now, {}
        if self._in_place.get(table) != wanted:
            self._in_place.pop(table, None)
        return table in self._in_place

    def _apply(self, script: str) -> None:
        before, self._generation = self._generation, None
        run("nft", "--file", "-", stdin=script)
        # If another program has made a change too, the kernel's number is now higher than this.
        self._generation = None if before is None else before + 1

    def _plan(self, bridge: Bridge) -> Plan:
        inner = frozenset(port for _, port in self._local_endpoints())
        allow_rules = [AllowRule(IPv4Network(bridge.address), port, port) for port in sorted(inner)]
        # A program that asks DNS, and not /etc/hosts, gets one of the machine's real addresses.
        allow_rules += [
            AllowRule(IPv4Network(address), port, port)
            for _, port in self._named_local_endpoints()
            for address in routes.own_addresses()
        ]
        allow_rules += self._allow_rules([*self._portal_endpoints(), *self.order.openings])
        return replace(self._base_plan(bridge), allow_rules=tuple(allow_rules), to_loopback=inner)

    def _allow_rules(
        self, openings: Iterable[Opening], only_for: IPv4Address | None = None
    ) -> list[AllowRule]:
        return [
            AllowRule(network, opening.first_port, opening.last_port, only_for)
            for opening in openings
            for network in self._networks(opening.host)
            if not network.is_loopback
        ]

    def _base_plan(self, bridge: Bridge) -> Plan:
        order, own_ports = self.order, set(map(int, _nfs_options("port", "mountport"))) - {0}
        dns = resolvers.of_machine()
        local = (dns.local, dns.local_port) if dns.local and not bridge.guests else None
        servers = (*dns.servers, *resolvers.system_servers())
        return Plan(
            bridge,
            nfs_ports=frozenset({*NFS_PORTS, *order.nfs_ports, *own_ports}),
            machines=frozenset(
                IPv4Network(ip) for ip in order.machines if isinstance(ip, IPv4Address)
            ),
            closed=frozenset(map(IPv4Network, order.closed)),
            resolvers=frozenset(IPv4Network(ip) for ip in servers if not ip.is_loopback),
            allow_rules=(),
            to_loopback=frozenset(),
            rpc_ports=self._rpc_ports.found,
            local_resolver=local,
            docker_bridges=self.docker_bridges,
            other_bridges=frozenset(
                name for _, name in socket.if_nameindex() if _OTHER_BRIDGE.match(name)
            ),
        )

    def _networks(self, host: str) -> list[IPv4Network]:
        with suppress(ValueError):
            return [IPv4Network(host)]
        if host not in self._names:
            self._look_up(host)
        return self._names[host][1]

    def _look_up(self, name: str) -> None:
        found = self._names.get(name, (0, []))[1]
        try:
            rows = socket.getaddrinfo(name, None, socket.AF_INET, socket.SOCK_STREAM)
            found = sorted({IPv4Network(row[4][0]) for row in rows})
        except (OSError, UnicodeError) as error:
            if name not in self._names:
                log.warning("The firewall cannot allow %s, which has no address: %s", name, error)
        self._names[name] = time.monotonic(), found


def _listing(bridge: Bridge) -> str:
    # nft lists one table at a time.
    return "".join(
        run("nft", f"list table {table}", accept=(0, 1)) for table in rules.tables(bridge)
    )


def _nfs_options(*names: str) -> set[str]:
    """Return the values that the machine's own NFS mounts have for these options."""
    mounts = (mount for mount in kernel.mounts() if mount.is_nfs)
    pairs = (option.partition("=") for mount in mounts for option in mount.options)
    return {value for name, _, value in pairs if name in names}


def _names_in_hosts_file() -> set[str]:
    with suppress(OSError):
        lines = Path("/etc/hosts").read_text(errors="replace").lower().splitlines()
        return {name for line in lines for name in line.partition("#")[0].split()[1:]}
    return set()


class RpcPorts:
    """The ports of an NFS server's other services: mountd, lockd, statd and rquotad.

    With NFS 3 they get new ports at each start, which only the server's rpcbind knows.
    """

    def __init__(self) -> None:
        self._by_server: dict[IPv4Address, set[int]] = {}
        self.found: frozenset[tuple[IPv4Address, int]] = frozenset()

    def look_up(self, servers: Iterable[IPv4Address]) -> None:
        """Look up the ports of these servers, and of the servers of the machine's own mounts."""
        known = {}
        own = (text for text in _nfs_options("addr", "mountaddr") if re.fullmatch(r"[\d.]+", text))
        for server in {*servers, *map(IPv4Address, own)}:
            # The ports of a silent server stay blocked. A server with only NFS 4 has no rpcbind.
            known[server] = self._by_server.get(server, set())
            with suppress(ProvisionError):
                table = run("rpcinfo", "-p", str(server), timeout=_SECONDS_TO_ANSWER)
                ports = map(int, re.findall(r"\b(?:tcp|udp) +(\d+)", table))
                known[server] = {port for port in ports if 0 < port < 65536}
        self._by_server = known
        self.found = frozenset((server, port) for server in known for port in known[server])
