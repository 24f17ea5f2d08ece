"""Access that is taken away ends inside nested containers too, and their neighbours run on."""

import pytest

from tests.provisioners.test_nested_containers import ada, lab  # noqa: F401
from tests.support.lab.background import A_MINUTE
from tests.support.lab.members import Member
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(1800)]


def until_containers(owner, names):
    def running():
        return set(owner.output("x", "podman ps --format '{{.Names}}'").split())

    until(lambda: running() == names, A_MINUTE, running)


def test_only_the_containers_that_use_a_removed_dataset_end(lab, ada):  # noqa: F811
    for name in ("lost", "kept"):
        (folder := lab.hub.shared / name).mkdir()
        (folder / "readme").write_text("hello")
        lab.admin.add_dataset(name, str(folder))
    until(lambda: ada.ssh("x", "ls /datasets/lost /datasets/kept").returncode == 0)
    for name, options in {
        "holder": "--volume /datasets/lost:/in --workdir /in",
        "idle": "--volume /datasets/lost:/in",
        "neighbour": "--volume /datasets/kept:/in --workdir /in",
        "plain": "",
    }.items():
        ada.output("x", f"podman run --detach --name {name} {options} tiny sleep 999")

    lab.admin.remove_dataset("lost")
    ada.until_notice("x", 'The dataset "lost" has been removed')
    until_containers(ada, {"idle", "neighbour", "plain"})
    assert ada.ssh("x", "podman exec idle cat /in/readme").returncode == 1
    assert ada.output("x", "podman exec neighbour cat /in/readme") == "hello"
    ada.output("x", "podman rm --all --force --time 0")


def test_a_guests_container_ends_with_the_share(lab, ada):  # noqa: F811
    bob = Member(lab, "bob")
    with bob.client:
        ada.client.share("x", "bob", understood=True)
        bob.output("ada+x", "podman run --detach --name guests tiny sleep 888")
        ada.output("x", "podman run --detach --name owners tiny sleep 999")
    ada.client.unshare("x", "bob")
    ada.until_notice("x", 'The share with "bob" has ended')
    assert ada.output("x", "pgrep --list-full --exact sleep | cut -d' ' -f3") == "999"
    assert ada.output("x", "podman exec owners echo runs") == "runs"
