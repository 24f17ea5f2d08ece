"""Relays TCP connections, where the firewall cannot forward them."""

import socket
import threading
from contextlib import suppress
from functools import partial

from backend.provisioners.threads import in_thread


def serve(listener: socket.socket, target: tuple[str, int], most_at_once: int) -> None:
    """This ends with an error when the listener is shut down."""
    places = threading.BoundedSemaphore(most_at_once)
    while True:
        outer = listener.accept()[0]
        if places.acquire(blocking=False):
            in_thread(partial(_relay, outer, target), places.release)
        else:
            outer.close()


def _relay(outer: socket.socket, target: tuple[str, int]) -> None:
    with outer, socket.create_connection(target) as inner:
        back = in_thread(partial(_copy, inner, outer))
        _copy(outer, inner)
        back.result()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        while data := source.recv(1 << 18):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)
