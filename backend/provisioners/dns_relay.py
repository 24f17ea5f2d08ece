"""Passes containers' DNS queries to systemd-resolved, which answers only on the loopback link.

Only it knows which server has which names. While the agent is down, containers ask those servers.
"""

import selectors
import socket
import time
from contextlib import ExitStack, suppress
from functools import partial

from backend.provisioners import resolvers, tcp_relay
from backend.provisioners.threads import in_thread

_STUB, _OWN = (str(resolvers.SYSTEMD_STUB), 53), (str(resolvers.RELAY), resolvers.RELAY_PORT)
_MOST_OPEN_QUERIES, _LARGEST = 256, 65535
# A flood of queries must leave the agent time for its other work.
_SECONDS_BETWEEN_QUERIES = 0.0005


class DnsRelay:
    def __init__(self) -> None:
        self._is_running = False

    def ensure(self) -> None:
        if self._is_running or resolvers.of_machine().local != resolvers.RELAY:
            return
        # Another lab's agent on this machine may have the address, and then serves both labs.
        with suppress(OSError), ExitStack() as stack:
            streams = stack.enter_context(socket.create_server(_OWN))
            datagrams = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            datagrams.bind(_OWN)
            stack.pop_all()
            self._is_running = True
            in_thread(partial(tcp_relay.serve, streams, _STUB, most_at_once=32))
            in_thread(partial(_serve_datagrams, datagrams))


def _serve_datagrams(listener: socket.socket) -> None:
    askers: dict[socket.socket, tuple[str, int]] = {}
    selector = selectors.DefaultSelector()
    selector.register(listener, selectors.EVENT_READ, listener)

    def forget(upstream: socket.socket) -> None:
        del askers[upstream]
        selector.unregister(upstream)
        upstream.close()

    def ask() -> None:
        query, asker = listener.recvfrom(_LARGEST, socket.MSG_DONTWAIT)
        askers[upstream := socket.socket(type=socket.SOCK_DGRAM)] = asker
        selector.register(upstream, selectors.EVENT_READ, upstream)
        upstream.connect(_STUB)
        upstream.send(query)

    while True:
        for key, _ in selector.select():
            with suppress(OSError):  # The asker tries again.
                if key.data is listener:
                    time.sleep(_SECONDS_BETWEEN_QUERIES)
                    ask()
                else:
                    listener.sendto(key.data.recv(_LARGEST, socket.MSG_DONTWAIT), askers[key.data])
            if key.data is not listener:
                forget(key.data)
        while len(askers) > _MOST_OPEN_QUERIES:
            forget(next(iter(askers)))
