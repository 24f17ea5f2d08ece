"""The port on the machine at which gateways reach a container's sshd."""

import socket
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address, IPv6Address

from backend.provisioners import tcp_relay
from backend.provisioners.inside.files import SSH_PORT
from backend.provisioners.threads import in_thread


class Port:
    """Keeps other programs from taking the port.

    The firewall forwards IPv4. It cannot turn IPv6 into the containers' IPv4, so the agent relays
    that, and such connections end when the agent restarts.
    """

    def __init__(self, own: IPv4Address | IPv6Address, target: IPv4Address, number: int) -> None:
        """With the number 0, the kernel chooses a free port."""
        self._socket = socket.socket(socket.AF_INET6 if own.version == 6 else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, own.version == 6)
        try:
            self._socket.bind((str(own), number))
        except OSError:
            self._socket.close()
            raise
        self.number: int = self._socket.getsockname()[1]
        if own.version == 6:
            self._socket.listen()
            in_thread(partial(tcp_relay.serve, self._socket, (str(target), SSH_PORT), 1000))

    def close(self) -> None:
        with suppress(OSError):  # This wakes the thread that accepts connections, if there is one.
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
