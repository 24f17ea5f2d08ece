"""The wait for an environment's sshd."""

import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

from backend.provisioners import readiness
from backend.provisioners.docker import starter
from backend.provisioners.programs import send_line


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


def test_a_first_process_that_is_late_at_its_pipe_is_still_told_to_continue(tmp_path, monkeypatch):
    os.mkfifo(pipe := tmp_path / "go")
    monkeypatch.setattr(starter, "SSHD_PID_FILE", str(tmp_path / "sshd.pid"))
    was_sent_in_vain = threading.Event()
    monkeypatch.setattr(
        starter, "send_line", lambda *given: (send_line(*given), was_sent_in_vain.set())
    )
    containers = Mock(_start_folder=lambda _: tmp_path)
    begin = starter.ContainerStarter._continue_until_sshd_listens
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(begin, containers, Mock(), os.getpid(), "lab", threading.Event())
        was_sent_in_vain.wait()
        first_process = f"read -r home <>{pipe} && echo $home >{tmp_path}/sshd.pid"
        subprocess.run(["sh", "-c", first_process], check=True, timeout=30)
        waiting.result()
    assert (tmp_path / "sshd.pid").read_text() == "lab\n"
