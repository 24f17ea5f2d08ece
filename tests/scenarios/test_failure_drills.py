"""What can go wrong in a lab with PostgreSQL and two portals, while a counter runs."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from labyard import Client, Refused, Unreachable
from tests.support.lab import contents, graceful_stop
from tests.support.lab.counter import Counter
from tests.support.lab.directory import PASSWORD
from tests.support.lab.drives import Drive, disk_file, overwrite, until_reported
from tests.support.lab.lab import Lab
from tests.support.lab.members import Member
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def lab():
    with Sandbox() as sandbox:
        lab = Lab(sandbox, {"small": (4, "4G"), "medium": (6, "8G")}, is_large=True)
        Drive(lab.machines["medium"])
        until_reported(lab, lab.machines["medium"])
        yield lab
        lab.admin.close()


@pytest.fixture(scope="module")
def ada(lab):
    ada = Member(lab, "ada", in_directory=True)
    assert ada.create("train").machine == "small"
    yield ada
    ada.client.close()


@pytest.fixture(scope="module")
def counter(ada):
    return Counter(ada, "train")


@pytest.fixture(scope="module")
def thesis(ada):
    return contents.write(ada, "train", "thesis")


@pytest.fixture(autouse=True)
def drill(lab, ada, counter, thesis):
    free = lab.free()
    yield
    lab.until_online()
    ada.until_state("train", "running")
    assert counter.goes_on()
    assert contents.read(ada, "train", thesis) == thesis
    for environment in ada.client.environments():
        if environment.name != "train" and environment.state != "deleting":
            ada.client.delete(environment.name, purge=True)
    until(lambda: len(ada.client.environments()) == 1, what=ada.client.environments)
    ada.client.empty_trash()  # The trash would count as free space on a full drive.
    assert lab.free() == free
    lab.assert_no_errors_logged()


def test_one_of_two_portals_dies_under_load(lab, ada):
    urls, is_over, made = [lab.hub.url, lab.hub.second_url], threading.Event(), []

    def through_either(call):
        for url in itertools.cycle(urls):
            with Client(url, ada.token) as client:
                try:
                    return call(client)
                except Unreachable:
                    continue
        return None

    def work(worker):
        for number in itertools.takewhile(lambda _: not is_over.is_set(), itertools.count()):
            name = f"w{worker}-{number}"
            new = through_either(lambda c, n=name: c.create(n, idempotency_key=n))
            running = until(
                lambda n=name: through_either(lambda c: c.environment(n).state) == "running", 240
            )
            made.append((new.name, running))
            through_either(lambda c, n=name: c.delete(n))

    with ThreadPoolExecutor() as pool, ada.shell("train") as shell:
        workers = [pool.submit(work, worker) for worker in range(3)]
        try:
            until(lambda: len(made) >= 3 or any(worker.done() for worker in workers), 240)
            lab.hub.portal.end()
            before = len(made)
            until(lambda: len(made) >= before + 6 or any(worker.done() for worker in workers), 240)
        finally:
            is_over.set()
            lab.hub.start_portal()
        for one in workers:
            one.result()
        assert shell.answers()
    created = [entry.subject for entry in lab.admin.audit(text="environment.create")]
    assert sorted(created) == sorted(["ada/train", *(f"ada/{name}" for name, _ in made)])


def test_the_database_restarts(lab, ada):
    with ada.shell("train") as shell:
        lab.hub.database.stop()
        try:
            with pytest.raises(Refused, match="database does not answer"):
                ada.client.environments()
            assert "database does not answer" in ada.ssh("train", "true").stderr
            assert shell.answers()
        finally:
            lab.hub.database.start()
        lab.until_online()
        assert ada.create("after").state == "running"
        assert shell.answers()


def test_a_machine_is_cut_off_and_returns(lab, ada):
    assert ada.create("unwanted").machine == "small"
    with lab.machines["small"].cut_off():
        assert "not reporting" in ada.until_state("train", "unknown").detail
        ada.client.stop("unwanted")
        assert ada.create("elsewhere").machine == "medium"
    ada.until_state("unwanted", "stopped")


def test_the_directory_is_down(lab, ada):
    with ada.shell("train") as shell, lab.directory_host.slapd.frozen():
        with pytest.raises(Refused, match="directory is down"):
            lab.admin.new_token("ada", PASSWORD)
        assert ada.create("meanwhile").state == "running"
        assert ada.output("meanwhile", "whoami") == "ada"
        assert shell.answers()


def test_agents_meet_an_empty_portal_and_then_one_from_an_older_backup(lab, ada):
    hub, small = lab.hub, lab.machines["small"]
    for name in ("restarted", "deleted"):
        ada.create(name)
    job = ada.client.run(
        ["sh", "-c", "echo early; until [ -e /tmp/go ]; do sleep 1; done; echo late"]
    )
    until(lambda: ada.client.run_log(job))
    lab.admin.add_person("mallory", PASSWORD)
    hub.operator("backup", file := lab.sandbox.folder / "lab.tar.gz")
    lab.admin.block("mallory")
    ada.restart("restarted")
    ada.settle(ada.client.delete("deleted", purge=True))
    ada.create("new")
    new_counter = Counter(ada, "new")
    ada.output(f"run-{job.id}", "setsid -f sh -c 'sleep 3; touch /tmp/go' >/dev/null 2>&1")

    def everything():
        return {
            name: (sorted(c["Id"] for c in one.dockerd.containers()), one.disks())
            for name, one in lab.machines.items()
        }

    before = everything()
    with hub.emptied():
        pass
    for machine in lab.machines.values():
        machine.agent.until(lambda m=machine: "Enrol it again" in m.agent.output)
    assert "labyard admin add-machine" in small.doctor()
    small.agent.end()
    small.start_agent()
    assert everything() == before

    with hub.emptied():
        assert "labyard admin restored" in hub.operator("restore", file)
    with pytest.raises(Refused, match="revoked"):
        ada.client.me()
    lab.admin_token = hub.operator("token", "admin")
    lab.admin.close()
    lab.admin = Client(hub.url, lab.admin_token)
    until(lambda: not lab.admin.review_restore().unheard)
    found = {
        difference.environment: difference.kind
        for difference in lab.admin.review_restore().differences
    }
    assert found == {
        **{"ada/restarted": "started", "ada/deleted": "gone", "ada/new": "unknown"},
        f"ada/run-{job.id}": "ended",
    }
    assert everything() == before
    lab.admin.accept_restore()
    assert lab.admin.person("mallory").state == "blocked"
    ada.sign_in()
    [stray] = lab.admin.strays()
    lab.admin.adopt(stray.disk)
    for name in ("restarted", "new"):
        ada.until_state(name, "running")
        assert ada.output(name, "hostname") == name
    assert new_counter.goes_on()
    assert ada.client.wait_for_run(job).state == "succeeded"
    assert ada.client.run_log(job) == "early\nlate\n"


def test_a_machines_drive_is_full(lab, ada):
    machine = lab.machines["medium"]
    drive = machine.drive
    written = {}
    for name in ("writer", "bystander"):
        assert ada.create(name, cpus=3, machine="medium").state == "running"
        written[name] = contents.write(ada, name, "before")
    with drive.filled():
        written["writer"] |= contents.write(ada, "writer", "meanwhile", 50, 1 << 20, syncs=False)
        assert len(written["writer"]) == 70
        assert "FAIL disk Only" in machine.doctor()
        ada.settle(ada.client.stop("writer"))
        with drive.filled(name="more"):
            until(lambda: lab.admin.machine("medium").free_disk_bytes == 0, what=lab.admin.disks)
            with pytest.raises(Refused, match="disk"):
                ada.client.create("more", machine="medium")
            assert contents.read(ada, "bystander", written["bystander"]) == written["bystander"]
    until_reported(lab, machine)
    ada.settle(ada.client.start("writer"))
    assert {name: contents.read(ada, name, files) for name, files in written.items()} == written


def test_a_disk_is_damaged(lab, ada):
    ada.create("victim", machine="medium")
    written = contents.write(ada, "victim", "thesis")
    ada.output("victim", "sync")
    overwrite(disk_file(lab, ada, "victim"), 0, 500_000)
    ada.until_notice("victim", "may be damaged")
    ada.restart("victim")
    ada.until_notice("victim", "has repaired it")
    assert contents.read(ada, "victim", written) == written


def test_a_stop_comes_in_the_middle_of_a_write_and_the_agent_dies_during_it(lab, ada):
    machine = lab.machines[ada.create("victim", machine="medium", memory="512M").machine]
    with machine.with_settings(stop_grace="1m"), graceful_stop.savers(ada, "victim") as files:
        slow = "trap 'sleep 5.5; exit' TERM; touch ready; sleep 999 & wait"
        ada.output("victim", f'setsid -f sh -c "{slow}" &>/dev/null; until ls ready; do :; done')
        ada.client.stop("victim")
        programs = psutil.Process(machine.host.pid).children
        until(lambda: "sleep 5.5" in map(command_of, programs(recursive=True)))
        machine.agent.end()
        machine.start_agent(stop_grace="1m")
        ada.until_state("victim", "stopped")
    ada.settle(ada.client.start("victim"))
    graceful_stop.assert_saved(ada, "victim", files)


def command_of(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""
