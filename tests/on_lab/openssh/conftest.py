from pathlib import Path

import asyncssh
import pytest

from tests.lab.members import Member
from tests.lab.waiting import until
from tests.on_lab.openssh import inside


@pytest.fixture(scope="package")
def owner(running_lab):
    running_lab.until_online()
    owner = Member(running_lab, "owner")
    with owner.client:
        owner.create("box")
        program = Path(inside.__file__).read_text()
        serving = owner.ssh("box", "cat >inside.py && python inside.py serve", stdin=program)
        assert serving.returncode == 0, serving.stderr
        yield owner
        owner.client.delete("box")
        until(lambda: not owner.client.environments())


@pytest.fixture
def lab(running_lab):
    """In place of the one that is emptied after each test."""
    yield running_lab
    running_lab.must_have_logged_no_fault()


@pytest.fixture
def ada(lab, owner):
    """Her environment is `box`."""
    return owner


@pytest.fixture
def by_library(lab, ada):
    """Connects with asyncssh, for what OpenSSH's client has no flag for."""
    return lambda: asyncssh.connect(
        "127.0.0.1",
        lab.hub.ssh_port,
        username=f"{ada.name}+box",
        client_keys=[str(ada.key)],
        known_hosts=str(lab.ground.folder / "known_hosts"),
        config=None,
        agent_path=None,
        gss_host=None,
    )
