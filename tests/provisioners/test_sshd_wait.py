"""The wait for an environment's sshd."""

import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from backend.provisioners import readiness


def test_an_sshd_that_greets_slowly_counts_as_up(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        monkeypatch.setattr(readiness, "SSH_PORT", server.getsockname()[1])
        waiting = pool.submit(
            readiness.wait_for_sshd,
            lambda: readiness.answers("127.0.0.1"),
            1,
            lambda: None,
            str,
            threading.Event(),
        )
        with server.accept()[0] as connection:
            time.sleep(2.5)
            connection.sendall(b"SSH-2.0-slow\r\n")
            assert waiting.exception() is None
