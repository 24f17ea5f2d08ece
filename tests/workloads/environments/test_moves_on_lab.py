"""Real disks go from machine to machine, and real limits change."""

import pytest

from labyard import DidNotStart
from tests.support.lab.small_image import import_small_image
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)

# Root installs a package with a setuid program, and removes a file of the image's.
INSTALL = """
set -e
mkdir -p /tmp/p/DEBIAN /tmp/p/usr/bin && cd /tmp
printf '%s: %s\\n' Package mine Version 1 Architecture all Maintainer x Description x >control
mv control p/DEBIAN
install -m 4755 /usr/bin/id p/usr/bin/mine
dpkg-deb --build --root-owner-group p >/dev/null && dpkg --install p.deb >/dev/null
rm /usr/bin/nano
head -c 200M /dev/urandom >/scratch/data && sha256sum /scratch/data >/opt/sum
"""
CHECK = "dpkg-query -W mine; mine -u; sha256sum -c /opt/sum; ls /usr/bin/nano || echo removed"
AS_IT_WAS = ["mine", "1", "0", "/scratch/data:", "OK", "removed"]
SHUT = "table inet shut { chain in { type filter hook input priority 0; tcp dport 7433 reject; }; }"
LIMITS = "nproc; free -m | awk '/Mem/ { print $2 }'"


def arrived(machine):
    files = machine.state_folder.glob("disks/*.arriving/changes.ext4")
    return sum(file.stat().st_blocks * 512 for file in files)


def slow_link(machine, *how):
    machine.host.run("tc", "qdisc", "replace", "dev", "eth0", "root", *how)


def test_what_root_installed_survives_a_move_that_is_cut_off_on_both_sides(lab, ada):
    old, new = lab.machines[ada.create("x").machine], lab.machines["large"]
    assert ada.ssh("x", "sudo sh", stdin=INSTALL).stderr == ""
    ada.settle(ada.client.stop("x"))
    [disk] = old.disks()

    # It then needs minutes, so each kill comes in the middle.
    slow_link(old, "tbf", "rate", "20mbit", "burst", "64k", "latency", "100ms")
    try:
        asked = ada.client.start("x", cpus=8)
        until(lambda: f"Copying its disk from {old.name}: " in ada.client.environment("x").detail)
        for machine in (new, old):
            before = until(lambda: arrived(new))
            machine.agent.end()
            machine.start_agent()
            until(lambda before=before: arrived(new) not in (0, before))
        assert (old.disks(), new.dockerd.containers()) == ([disk], [])
    finally:
        slow_link(old, "pfifo")
    assert ada.settle(asked).machine == "large"
    assert ada.output("x", CHECK).split() == AS_IT_WAS
    until(lambda: not old.disks())
    assert old.dockerd.containers() == []


@pytest.mark.slow
def test_a_move_that_cannot_be_made_fails_and_one_without_scratch_brings_its_image(lab, ada):
    old, new = lab.machines["small"], lab.machines["large"]
    import_small_image(old, "here-alone:1")
    lab.add_to_catalog("here-alone:1")
    assert ada.create("x", image="here-alone:1").machine == "small"
    for name in ("data", "cache"):
        ada.output("x", f"head -c {50 << 20} /dev/urandom >/scratch/{name}")
    ada.output("x", "ln /scratch/data ~/linked && md5sum ~/linked >~/sum")
    ada.settle(ada.client.stop("x"))

    old.host.run("nft", SHUT)
    with new.with_settings(move_timeout="2s"), pytest.raises(DidNotStart, match="port 7433 cannot"):
        ada.settle(ada.client.start("x", cpus=8))
    old.host.run("nft", "delete table inet shut")
    assert ada.client.environment("x").machine == "small"

    lab.until_online()
    sent = old.sent_bytes()
    assert ada.settle(ada.client.start("x", move_scratch=False)).machine == "large"
    assert 50 << 20 < old.sent_bytes() - sent < 90 << 20
    said = ada.output("x", "tool; md5sum -c ~/sum | cut -d' ' -f2; touch /scratch/new; ls /scratch")
    assert said.split() == ["found", "OK", "new"]


def test_a_container_is_resized_as_it_runs(lab, ada):
    machine = lab.machines[ada.create("x", cpus=0.5, memory="512M").machine]
    with ada.shell("x") as shell:
        assert not ada.settle(ada.client.resize("x", cpus=2, memory="1G")).resizing
        assert ada.output("x", LIMITS).split() == ["2", "1024"]
        machine.agent.end()
        machine.start_agent()
        lab.until_online()
        ada.settle(ada.client.resize("x", cpus=1, memory="128M"))
        assert ada.output("x", LIMITS).split() == ["1", "128"]
        assert lab.free()[machine.name] == (1, (2048 - 128) << 20)
        assert shell.answers()
    moved = ada.labyard("resize", "x", "--gpus", "1", "--restart")
    assert (moved.returncode, 'It was moved from "small"' in moved.stderr) == (0, True), (
        moved.stderr
    )
    assert ada.output("x", "echo $NVIDIA_VISIBLE_DEVICES") == "GPU-b"
