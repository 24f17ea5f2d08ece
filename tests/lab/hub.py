"""The host with the portal and the gateway, which is also the switch of the lab's network."""

import socket
import sys

import httpx

from tests.lab import relay
from tests.lab.hosts import Host
from tests.lab.machine import PROGRAMS

# A range for documentation, which no real network has. It exists only inside the lab.
_NETWORK = "192.0.2"


class Hub:
    inner_url = f"http://{_NETWORK}.1:8000"

    def __init__(self, ground, port=0, ssh_port=0):
        self.host = Host(ground, "hub")
        self.data = self.host.folder / "data"
        self.host.run("ip", "link", "add", "switch", "address", _mac(1), "type", "bridge")
        self._bring_up(self.host, "switch", 1)
        with (
            socket.create_server(("127.0.0.1", port), backlog=512) as web,
            socket.create_server(("127.0.0.1", ssh_port), backlog=512) as ssh,
        ):
            self.url = f"http://127.0.0.1:{web.getsockname()[1]}"
            self.ssh_port = ssh.getsockname()[1]
            self.host.spawn(
                "relay",
                *[sys.executable, "-IS", relay.__file__],
                *[f"{web.fileno()}:8000", f"{ssh.fileno()}:2222"],
                pass_fds=[web.fileno(), ssh.fileno()],
            )
        self.data.mkdir()
        (self.data / "labyard.toml").write_text(
            f'[portal]\nlisten = "0.0.0.0"\npublic_url = "{self.url}"\noffline_after = "15s"\n'
            f'[gateway]\nlisten = "0.0.0.0"\npublic_port = {self.ssh_port}\n'
            '[environments]\ndefault_memory = "256M"\ndefault_disk = "1G"\n'
        )
        self.start_portal()
        self.start_gateway()

    def plug_in(self, host, number):
        link = f"to-{host.pid}"
        pair = ["type", "veth", "peer", "name", "eth0", "address", _mac(number), "netns", host.pid]
        # The hub's network, but our view of processes, so that the host can be named by its id.
        self.host.run_in_network("ip", "link", "add", link, "up", "master", "switch", *pair)
        self._bring_up(host, "eth0", number)

    def start_portal(self):
        self.portal = self.host.spawn("portal", *self._server("portal"))
        self.portal.until(self._portal_answers)

    def start_gateway(self):
        self.gateway = self.host.spawn("gateway", *self._server("gateway"))
        self.gateway.until(self._gateway_answers)

    def operator(self, *arguments):
        return self.host.run(*self._server(*arguments)).stdout.strip()

    def _server(self, *arguments):
        return PROGRAMS / "labyard-server", *arguments, f"--data-dir={self.data}"

    def _bring_up(self, host, link, number):
        host.run("ip", "address", "add", f"{_NETWORK}.{number}/24", "dev", link)
        host.run("ip", "link", "set", link, "up")

    def _portal_answers(self):
        try:
            return httpx.get(f"{self.url}/healthz", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def _gateway_answers(self):
        with socket.create_connection(("127.0.0.1", self.ssh_port), timeout=30) as connection:
            return connection.recv(4) == b"SSH-"


def _mac(number):
    """The same after a reboot, as a real card's is."""
    return f"02:00:00:00:00:{number:02x}"
