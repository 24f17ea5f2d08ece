"""The contract that every provisioner keeps, as a user sees it through the gateway."""

import sys

import httpx
import pytest

from labyard import DidNotStart
from tests.support.lab.members import Member, run
from tests.support.lab.reachability import KNOCK, listeners, reached
from tests.support.lab.vm_lab import SIZE
from tests.support.lab.waiting import until

pytestmark = [
    pytest.mark.vm_lab,
    pytest.mark.parametrize("kind", ["container", "vm"]),
    pytest.mark.timeout(1800),
]

OTHER = {"container": "vm", "vm": "container"}
# It needs a moment after it is told to end.
TRAINING = "trap 'sleep 1; echo saved >/scratch/checkpoint; exit' TERM; sleep 999 & wait"


def test_an_environment_belongs_to_its_owner_and_has_the_requested_size(vm_lab, kind):
    ada, environment = vm_lab.ada, vm_lab.running(kind)
    said = ada.output(
        kind,
        "id -u; id -Gn; sudo id -u; hostname; echo $LABYARD_ENVIRONMENT; nproc; "
        "free -m | awk '/Mem/ { print $2 }'; df -m / | awk 'END { print $2 }'",
    )
    *words, memory, disk = said.splitlines()
    assert words == [str(ada.uid), "ada vision", "0", kind, kind, "1"]
    # A kernel and a file system keep a part for themselves.
    assert 450 < int(memory) <= 512
    assert 1900 < int(disk) <= 2048
    assert (environment.kind, environment.memory_bytes) == (kind, 512 << 20)


def test_an_environment_has_the_private_home_and_the_folders_of_a_further_group(vm_lab, kind):
    vm_lab.running(kind)
    new = [f"~/{kind}", f"/datasets/results/{kind}", "~/.vscode-server/own"]
    vm_lab.ada.output(kind, f"touch {' '.join(new)}")
    made = vm_lab.home / kind, vm_lab.lab.hub.shared / "results" / kind
    assert [path.stat().st_uid for path in made] == [vm_lab.ada.uid] * 2
    assert list(vm_lab.home.glob(".vscode-server/*")) == []


def test_root_cannot_write_a_dataset_that_is_only_to_be_read(vm_lab, kind):
    vm_lab.running(kind)
    attempt = "mount -o remount,rw /datasets; mount -o remount,rw $PWD; touch new; echo x >readme"
    done = vm_lab.ada.ssh(kind, f"cd /datasets/corpus; cat readme; sudo sh -c '{attempt}'")
    assert (done.stdout, done.stderr.count("Read-only file system")) == ("hello", 2)
    assert [path.name for path in (vm_lab.lab.hub.shared / "corpus").iterdir()] == ["readme"]


def test_datasets_are_attached_and_detached_while_an_environment_runs(vm_lab, kind):
    ada, admin, _ = vm_lab.ada, vm_lab.lab.admin, vm_lab.running(kind)
    admin.add_dataset("late", str(vm_lab.folder(f"late-{kind}", 0o777)), writers=["ada"])

    def writing():
        return ada.ssh(kind, "touch /datasets/late/mine").stderr

    until(lambda: not writing())
    admin.change_dataset("late", writers=[])
    until(lambda: "Read-only" in writing())
    admin.remove_dataset("late")
    until(lambda: ada.output(kind, "ls /datasets").split() == ["corpus", "results"])


@pytest.mark.slow
def test_a_guests_program_loses_the_environment_credential_when_the_share_ends(vm_lab, kind):
    ada, token = vm_lab.ada, 'cat "$LABYARD_TOKEN_FILE"'
    vm_lab.running(kind)

    def status_with(credential):
        headers = {"Authorization": f"Bearer {credential}"}
        return httpx.get(
            f"{ada.client.url}/api/v1/runs", headers=headers, trust_env=False
        ).status_code

    assert status_with(ada.output(kind, token)) == 200
    assert ada.output(kind, 'stat -c "%U %a" "$LABYARD_TOKEN_FILE"') == "ada 400"
    guest = Member(vm_lab.lab, f"guest-of-{kind}")
    vm_lab.lab.admin.change_dataset("results", writers=["ada", guest.name])
    with guest.client:
        ada.client.share(kind, guest.name, understood=True)
        until(lambda: status_with(ada.output(kind, token)) == 403)
        copying = f"trap : TERM; while :; do {token}; echo; sleep 0.2; done"
        guest.output(f"ada+{kind}", f"nohup sh -c '{copying}' >/tmp/copies 2>/dev/null &")
        until(lambda: ada.output(kind, "cat /tmp/copies"))
        ada.client.unshare(kind, guest.name)
    vm_lab.lab.admin.change_dataset("results", writers=["ada"])
    until(lambda: status_with(ada.output(kind, token)) == 200, seconds=120)
    assert {status_with(copy) for copy in ada.output(kind, "sort -u /tmp/copies").split()} == {401}


def test_an_environment_reaches_the_outside_but_not_nfs_its_machine_or_a_neighbour(vm_lab, kind):
    ada, machine, files = vm_lab.ada, vm_lab.machine, vm_lab.lab.files
    vm_lab.running(kind)
    vm_lab.running(OTHER[kind])
    bridge, *doors = ada.output(
        kind,
        "ip route show default | cut -d' ' -f3; "
        "echo ${LABYARD_URL#http://} $LABYARD_SSH_HOST:$LABYARD_SSH_PORT",
    ).split()
    neighbour = ada.output(OTHER[kind], "hostname -I").split()[0]
    with listeners() as listen:
        listen(machine.host, 7000)
        listen(files.host, 7000)
        open_ones = [*doors, f"{files.address}:7000"]
        shut = [f"{files.address}:2049", f"{machine.address}:7000", f"{bridge}:7000"]
        shut += [f"{neighbour}:22"]
        assert machine.host.run(sys.executable, "-", *shut, stdin=KNOCK).stdout.split() == shut
        assert reached(ada, kind, *open_ones, *shut) == open_ones


def test_port_forwarding_and_x11_forwarding_work(vm_lab, kind):
    ada, _ = vm_lab.ada, vm_lab.running(kind)
    assert run(*ada.ssh_line(kind, "-W", "localhost:22"), stdin="\n").stdout.startswith("SSH-2.0")
    inside = "echo $DISPLAY; grep -c MIT-MAGIC-COOKIE ~/.Xauthority; rm ~/.Xauthority"
    done = run(*ada.ssh_line(kind, "-Y"), inside, DISPLAY=":77")
    assert done.stdout.split() == ["localhost:10.0", "1"], done.stderr


def test_a_restart_of_the_agent_or_the_engine_touches_nothing(vm_lab, kind):
    ada, machine, _ = vm_lab.ada, vm_lab.machine, vm_lab.running(kind)
    engine, before = machine.libvirtd if kind == "vm" else machine.dockerd, vm_lab.instances(kind)
    with ada.shell(kind) as shell:
        machine.agent.end()
        assert shell.answers()
        machine.start_agent()
        engine.process.end()
        ada.until_state(kind, "unknown")
        assert ada.client.environment(OTHER[kind]).state != "stopped"
        engine.start()
        ada.until_state(kind, "running")
        assert shell.answers()
    assert len(vm_lab.instances(kind)) == len(before) == 1
    assert ada.output(kind, f"cat /datasets/corpus/readme; touch ~/{kind}") == "hello"


@pytest.mark.slow
def test_usage_is_shown_and_terminals_are_warned_of_an_out_of_memory_kill(vm_lab, kind):
    ada, _ = vm_lab.ada, vm_lab.running(kind)

    def usage():
        return ada.client.environment(kind).usage

    def until_it_is_what_df_says():
        used = int(ada.output(kind, "df -B1 --output=used /scratch").split()[-1])
        until(lambda: abs(usage().disk_bytes - used) < 10 << 20, what=lambda: (used, usage()))
        return usage().disk_bytes

    # Until a guest has reported, the size of its disk's file stands in.
    until(usage)
    before = until_it_is_what_df_says()
    ada.output(kind, "fallocate -l 100M /scratch/large")
    assert 95 << 20 < until_it_is_what_df_says() - before < 150 << 20
    assert 0 < usage().memory_bytes < 256 << 20
    with ada.shell(kind) as shell:
        ada.ssh(kind, "python3 -c \"[b'x' * (1 << 20) for _ in range(900)]\"")
        shell.until_notified("A program was killed")


def test_a_stop_keeps_the_files_and_a_start_outlives_its_agent(vm_lab, kind):
    ada, machine, _ = vm_lab.ada, vm_lab.machine, vm_lab.running(kind)
    ada.output(kind, f'echo thesis | sudo tee /opt/mine; setsid -f sh -c "{TRAINING}" &>/dev/null')
    stopped = ada.settle(ada.client.stop(kind))
    assert (stopped.state, stopped.detail) == ("stopped", "")
    until(lambda: not vm_lab.instances(kind))

    asked = ada.client.start(kind)
    until(lambda: vm_lab.instances(kind))
    machine.agent.end()
    machine.start_agent()
    assert ada.settle(asked).state == "running"
    assert len(vm_lab.instances(kind)) == 1
    assert ada.output(kind, "cat /opt/mine /scratch/checkpoint").split() == ["thesis", "saved"]


def test_an_end_from_inside_is_noticed_and_a_purge_leaves_nothing(vm_lab, kind):
    ada, _ = vm_lab.ada, vm_lab.running(kind)
    free = vm_lab.lab.admin.machines()[0].free_memory_bytes
    ada.ssh(kind, {"container": "sudo kill 1", "vm": "sudo poweroff"}[kind])
    assert "from inside" in ada.until_state(kind, "stopped").detail
    leased = {"container": 512, "vm": 512 + 258}[kind] << 20
    assert vm_lab.lab.admin.machines()[0].free_memory_bytes == free + leased

    [disk] = vm_lab.machine.state_folder.glob({"container": "disks/*", "vm": "vm-disks/*"}[kind])
    assert ada.settle(ada.client.delete(kind, purge=True)) is None
    assert not disk.exists()
    until(lambda: not vm_lab.instances(kind))
    if kind == "vm":
        until(lambda: "192.168.240.2 " not in vm_lab.traces()["rules"], what=vm_lab.traces)


def test_a_start_that_is_given_up_or_fails_leaves_the_machine_as_it_was(vm_lab, kind):
    ada, before = vm_lab.ada, vm_lab.traces()
    ada.client.create("hasty", kind=kind, **SIZE)
    until(lambda: vm_lab.instances(kind))
    assert ada.settle(ada.client.delete("hasty", purge=True)) is None

    source = vm_lab.folder(f"gone-{kind}", 0o755)
    vm_lab.lab.admin.add_dataset("gone", str(source))
    until(lambda: vm_lab.lab.admin.datasets()[1].machines["medium"] == "ok")
    source.rmdir()
    with pytest.raises(DidNotStart, match='The dataset "gone" cannot be mounted'):
        ada.create("needy", kind=kind, datasets=["gone"], **SIZE)
    vm_lab.lab.admin.remove_dataset("gone")
    ada.settle(ada.client.delete("needy"))
    until(lambda: vm_lab.traces() == before, what=lambda: (before, vm_lab.traces()))
