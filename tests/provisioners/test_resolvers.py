"""The DNS settings that containers get from their machine."""

from ipaddress import IPv4Address

import pytest

from backend.provisioners import resolvers


@pytest.mark.parametrize(
    ("system", "docker", "expected"),
    [
        (
            "# Ours\r\nnameserver 2001:db8::1\nnameserver  192.0.2.7 # first\ndomain a\nsearch b c",
            "",
            "nameserver 192.0.2.7\nsearch b c\n",
        ),
        (
            "nameserver 127.0.0.53\noptions edns0\nsearch .\n",
            "{}",
            "nameserver 172.18.0.1\nnameserver 192.0.2.53\noptions edns0\n",
        ),
        (
            "nameserver 127.0.0.1\nnameserver 192.0.2.7\n",
            "",
            "nameserver 172.18.0.1\nnameserver 192.0.2.7\n",
        ),
        ("", "", "nameserver 172.18.0.1\n"),
        (
            "nameserver 192.0.2.7\nsearch a\n",
            '{"dns": ["192.0.2.9"], "dns-search": ["b"]}',
            "nameserver 192.0.2.9\nsearch b\n",
        ),
    ],
)
def test_a_container_gets_servers_that_it_can_reach(
    tmp_path, monkeypatch, system, docker, expected
):
    files = {"_SYSTEM": system, "_DOCKER": docker, "_BEHIND_SYSTEMD": "nameserver 192.0.2.53\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        monkeypatch.setattr(resolvers, name, tmp_path / name)
    assert resolvers.of_machine().resolv_conf(IPv4Address("172.18.0.1")) == expected
