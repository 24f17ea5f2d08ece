"""The port on a machine that leads to a container's sshd."""

import socket
from contextlib import closing
from ipaddress import ip_address

import pytest

from backend.provisioners.docker import ports

LOOPBACK = ip_address("127.0.0.1")


def test_no_other_program_can_take_a_containers_port():
    with closing(ports.Port(LOOPBACK, LOOPBACK, 0)) as port, pytest.raises(OSError, match="in use"):
        socket.create_server(("", port.number))
    socket.create_server(("127.0.0.1", port.number)).close()


def test_a_machine_with_an_ipv6_address_relays_both_ways_until_the_end(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as sshd:
        monkeypatch.setattr(ports, "SSH_PORT", sshd.getsockname()[1])
        with (
            closing(ports.Port(ip_address("::1"), LOOPBACK, 0)) as port,
            socket.create_connection(("::1", port.number), 30) as gateway,
        ):
            gateway.sendall(b"question")
            gateway.shutdown(socket.SHUT_WR)
            with sshd.accept()[0] as inside:
                assert inside.recv(100, socket.MSG_WAITALL) == b"question"
                inside.sendall(b"answer")
            assert (gateway.recv(100), gateway.recv(100)) == (b"answer", b"")
