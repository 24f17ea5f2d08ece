"""Waits until an environment's sshd answers, or says why it does not."""

import socket
import threading
import time
from collections.abc import Callable

from backend.provisioners.inside.files import SSH_PORT
from backend.provisioners.interface import Cancelled, ProvisionError

# On a busy machine sshd takes seconds to greet, and each abandoned connection slows the next.
_GREETING_SECONDS = 15
_SECONDS_BETWEEN_CHECKS = 1


def wait_for_sshd(
    is_ready: Callable[[], bool],
    seconds: float,
    check_alive: Callable[[], None],
    log: Callable[[], str],
    cancel: threading.Event,
) -> None:
    began = checked_at = time.monotonic()
    while not is_ready():
        waited = (now := time.monotonic()) - began
        if cancel.wait(min(0.003 + waited / 20, 0.5)):
            raise Cancelled
        if now - checked_at > _SECONDS_BETWEEN_CHECKS:
            check_alive()
            checked_at = now
        if waited > seconds:
            raise ProvisionError(f"It did not come up within {seconds:g} s: {log()}")


def answers(address: str) -> bool:
    try:
        with socket.create_connection((address, SSH_PORT), timeout=2) as connection:
            connection.settimeout(_GREETING_SECONDS)
            return connection.recv(256).startswith(b"SSH-")
    except OSError:
        return False
