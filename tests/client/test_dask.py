"""Real Dask on two machines. This process is the laptop: it reaches only portal and gateway."""

import asyncio
import io
import os
import signal
import socket
import subprocess
import sys
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import dask.bag
import psutil
import pytest
from distributed import Client, Event, get_worker, wait
from distributed.client import FutureCancelledError
from playwright.sync_api import expect

from labyard import DidNotStart, LabyardError, Refused
from labyard.dask import LabyardCluster
from tests.support.images.python_packages import supply_dask_image
from tests.support.lab.build_cache import CHECKOUT
from tests.support.lab.chromium import fill_in_sign_in, new_page
from tests.support.lab.fake_gpus import gpu
from tests.support.lab.hosts import clean_variables
from tests.support.lab.lab import Lab
from tests.support.lab.members import Member
from tests.support.lab.reachability import reached
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(1200)]

IMAGE = "dask:1"
SMALL = {"cores": 1, "memory": "500M", "image": IMAGE, "scheduler_memory": "700M"}
FILES, LINES = 12, 1000
SCRIPT = f"""
import sys
from dask.distributed import Client
from labyard.dask import LabyardCluster
cluster = LabyardCluster(n_workers=1, keep_alive=sys.argv[1], **{SMALL})
client = Client(cluster)
write = lambda: open("/scratch/result", "w").write("kept")
print(cluster.name, client.submit(write).result(), cluster.dashboard_link, flush=True)
sys.stdin.read()
"""


@pytest.fixture(scope="module")
def lab():
    with Sandbox() as sandbox:
        lab = Lab(sandbox, {"left": (4, "4G"), "right": (4, "4G", gpu("GPU-a"), gpu("GPU-b"))})
        with lab.admin:
            for machine in lab.machines.values():
                supply_dask_image(machine, IMAGE)
            lab.add_to_catalog(IMAGE)
            numbers = lab.hub.shared / "numbers"
            numbers.mkdir()
            for part in range(FILES):
                lines = range(part * LINES, (part + 1) * LINES)
                (numbers / f"{part}.txt").write_text("".join(f"{n}\n" for n in lines))
            lab.admin.add_dataset("numbers", str(numbers))
            yield lab
            lab.assert_no_errors_logged()


@pytest.fixture(scope="module")
def members(lab):
    ada, bob = Member(lab, "ada"), Member(lab, "bob")
    with ada.client, bob.client:
        yield ada, bob


@pytest.fixture
def ada(lab, members):
    """A user. Each test must end with all resources free, and no Dask cluster, disk or key left."""
    ada, before = members[0], lab.free()
    yield ada
    for member in members:
        for environment in member.client.environments():
            if not environment.cluster:
                member.client.delete(environment.name)
    until(lambda: not ada.client.environments(), 120, ada.client.environments)
    until(lambda: lab.free() == before and len(ada.client.ssh_keys()) == 1, what=lab.free)


@pytest.fixture
def bob(members):
    return members[1]


@contextmanager
def dask_of(member, **options):
    with LabyardCluster(lab=member.client, **SMALL | options) as cluster, Client(cluster) as client:
        yield cluster, client


def places(member, cluster):
    """Return the machine of each running member."""
    found = member.client.cluster(cluster.name).members
    return {item.name: item.machine for item in found if item.state == "running"}


def jobs_of(client):
    return set(client.run(socket.gethostname).values())


def on_workers(look, client):
    return sorted(client.run(look).values())


def test_a_computation_reads_a_dataset_on_two_machines_scales_and_outlives_a_machine(lab, ada):
    with dask_of(ada, layout="spread") as (cluster, client):
        cluster.scale(4)
        client.wait_for_workers(4, timeout=240)
        machines = places(ada, cluster)
        assert {machines[job] for job in jobs_of(client)} == {"left", "right"}

        def read(part):
            lines = Path(f"/datasets/numbers/{part}.txt").read_text().split()
            return socket.gethostname(), sum(map(int, lines))

        parts = client.map(read, range(FILES))
        assert {machines[job] for job, _ in client.gather(parts)} == {"left", "right"}

        # What is scattered cannot be computed anew, so only a hand-over keeps it.
        workers = client.scheduler_info(n_workers=-1)["workers"]
        scattered = {worker: client.scatter(worker, workers=[worker]) for worker in workers}
        cluster.scale(2)
        until(lambda: len(ada.client.cluster(cluster.name).members) == 3, 120)
        assert len(jobs_of(client)) == 2
        assert client.gather(scattered) == {worker: worker for worker in workers}
        del parts, scattered

        cluster.scale(cores=3)
        cluster.wait_for_workers(3, timeout=240)
        machines = places(ada, cluster)
        [other] = lab.machines.keys() - {machines[f"{cluster.name}-0"]}
        doomed = {job for job, machine in machines.items() if machine == other}
        assert doomed

        def add_up(part):
            Event(f"began on {socket.gethostname()}").set()
            Event("go on").wait()
            return read(part)[1]

        total = client.compute(dask.bag.range(FILES, npartitions=FILES).map(add_up).sum())
        for job in doomed:
            assert Event(f"began on {job}").wait(120)
        with lab.machines[other].cut_off():
            Event("go on").set()
            assert total.result(timeout=300) == sum(range(FILES * LINES))
            cluster.wait_for_workers(3, timeout=240)
            assert len(jobs_of(client) - doomed) == 3
            assert f'Its machine, "{other}", does not answer' in cluster.get_logs()["Cluster"]
        until(lambda: len(ada.client.cluster(cluster.name).members) == 4, 240)
    assert ada.client.notices() == []


def test_one_process_with_all_the_memory_hands_its_result_to_many_small_ones(lab, ada):
    with dask_of(ada, cores=2, memory="2G", processes=1, n_workers=1) as (cluster, client):

        def size():
            return get_worker().state.nthreads, get_worker().memory_manager.memory_limit >> 20

        def load():
            whole = b"\1" * 800_000_000  # More than any of the small ones has.
            return socket.gethostname(), [whole.count(1, part, part + 100) for part in range(8)]

        loaded = client.submit(load)
        large = loaded.result(timeout=240)[0]
        assert client.submit(size, pure=False).result() == (2, 2048)

        cluster.reshape(cores=2, memory="800M", processes=2, n_workers=4, machine="right")
        cluster.wait_for_workers(4, timeout=240)
        assert large not in jobs_of(client)
        done = client.map(
            lambda loaded, part: (loaded[0], loaded[1][part], size()), [loaded] * 8, range(8)
        )
        assert client.gather(done) == [(large, 100, (1, 400))] * 8
        workers = client.scheduler_info(n_workers=-1)["workers"]
        scattered = {worker: client.scatter(worker, workers=[worker]) for worker in workers}
        assert on_workers(lambda: os.environ["OMP_NUM_THREADS"], client) == ["1"] * 4

        # They fill the only machine with GPUs, and each holds results.
        cluster.reshape(cores=1, gpus=2, jobs=1)
        cluster.wait_for_workers(2, timeout=240)
        assert on_workers(lambda: os.environ["CUDA_VISIBLE_DEVICES"], client) == ["0", "1"]
        assert client.gather(scattered) == {worker: worker for worker in workers}
        assert (
            client.submit(lambda loaded: loaded[0], loaded, resources={"GPU": 1}).result() == large
        )


def test_only_its_owner_reaches_the_scheduler_and_the_dashboard(lab, ada, bob):
    def listening():
        return {
            connection.laddr
            for connection in psutil.Process().net_connections()
            if connection.status == "LISTEN"
        }

    before = listening()
    with dask_of(ada, n_workers=1) as (cluster, client):
        cluster.wait_for_workers(1, timeout=240)
        assert listening() == before
        head = f"{cluster.name}-0"
        addresses = ada.output(head, "hostname -I").split()
        ports = [f"{address}:{port}" for address in addresses for port in (8786, 8787)]
        assert reached(ada, f"{cluster.name}-1", "198.19.0.1:8786") == ["198.19.0.1:8786"]
        assert reached(ada, head, *ports) == ["198.19.0.1:8786"]
        bob.create("near", machine=places(ada, cluster)[head])
        assert reached(bob, "near", *ports) == []
        jump = ["ssh", *bob.ssh_options, "-W", "198.19.0.1:8786", f"bob+ada+{head}@127.0.0.1"]
        through = subprocess.run(jump, input=b"", capture_output=True, timeout=120)
        assert (through.returncode, through.stdout) == (255, b"")

        with new_page(lab.hub.url) as page:
            page.goto(client.dashboard_link)
            fill_in_sign_in(page, "ada")
            expect(page).to_have_title("Dask: Status", timeout=180_000)
            # The table is filled over a WebSocket.
            page.get_by_role("link", name="Workers", exact=True).first.click()
            expect(page.get_by_text(f"{cluster.name}-1-0").first).to_be_visible(timeout=180_000)
            own_origin = page.url
        with new_page(lab.hub.url) as page:
            page.goto(own_origin)
            fill_in_sign_in(page, "bob")
            expect(page.get_by_text("no environment that you may enter")).to_be_visible()


def test_a_dask_cluster_works_from_inside_an_environment_without_a_sign_in(lab, ada):
    ada.create("desk", image=IMAGE, memory="700M")
    source = subprocess.check_output(["tar", "-cC", CHECKOUT / "client", "labyard"])
    assert ada.ssh("desk", "tar -x", stdin=source).returncode == 0
    ada.ssh("desk", "cat >job.py", stdin=SCRIPT)
    done = ada.ssh("desk", "python3 job.py 5m", timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    name, written, link = done.stdout.split()
    assert (written, link.partition("/environments/")[0]) == ("4", lab.hub.url)
    # The script did not close it, and its end has.
    assert all(
        environment.state != "running"
        for environment in ada.client.environments()
        if environment.cluster == name
    )


def test_a_killed_clients_resources_are_freed_and_its_files_stay(lab, ada):
    before = lab.free()
    variables = clean_variables(LABYARD_URL=lab.hub.url, LABYARD_TOKEN=ada.token)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SCRIPT, "20s"], env=variables, **pipes) as laptop:
        name = laptop.stdout.readline().split()[0]
        time.sleep(25)  # Longer than it would last by itself.
        assert ada.client.cluster(name).state == "running"
        laptop.send_signal(signal.SIGKILL)
    until(lambda: lab.free() == before, 120, lab.free)
    assert "client had sent no keep-alive for 20" in ada.client.show_run(f"{name}-0").detail
    with zipfile.ZipFile(io.BytesIO(ada.client.run_files(f"{name}-1"))) as files:
        assert (files.namelist(), files.read("scratch/result")) == (["scratch/result"], b"kept")


def test_a_restart_of_the_portal_costs_no_worker_and_no_result(lab, ada):
    with dask_of(ada, n_workers=1, keep_alive="15s") as (cluster, client):
        cluster.wait_for_workers(1, timeout=240)
        held, jobs = client.scatter("only here"), jobs_of(client)
        lab.hub.portal.end()
        try:
            client.submit(time.sleep, 20).result()  # Longer than its keep-alive.
        finally:
            lab.hub.start_portal()
        cluster.scale(2)
        cluster.wait_for_workers(2, timeout=240)
        assert (held.result(), jobs < jobs_of(client)) == ("only here", True)


def test_an_incompatible_python_is_reported_with_its_log_and_nothing_hangs(lab, ada):
    with pytest.raises(DidNotStart, match=r"(?s)scheduler.*/usr/bin/python3 has no Dask.*python="):
        LabyardCluster(lab=ada.client, **SMALL | {"image": None})
    with pytest.raises(DidNotStart, match=r"There is no /home/ada/env/bin/python\."):
        LabyardCluster(lab=ada.client, python="~/env/bin/python", **SMALL)
    with pytest.raises(Refused, match="nowhere"):
        LabyardCluster(lab=ada.client, datasets=["nowhere"], **SMALL)

    older = "/tmp/older/distributed-2021.1.0.dist-info"
    prologue = [f"mkdir -p {older}", f"echo 'Version: 2021.1.0' >{older}/METADATA"]
    with dask_of(ada) as (cluster, client):
        path = {"PYTHONPATH": "/tmp/older"}
        cluster.reshape(n_workers=1, job_script_prologue=prologue, variables=path)
        with pytest.raises(
            FutureCancelledError, match=r"has distributed 2021\.1\.0, and the client"
        ):
            client.submit(abs, -1).result(timeout=240)
        with pytest.raises(DidNotStart, match="pip install distributed=="):
            client.wait_for_workers(1, timeout=240)

        cluster.reshape(variables=None, worker_options={"preload": ["nothing_such"]})
        with pytest.raises(DidNotStart, match=r"No module named 'nothing_such'"):
            cluster.wait_for_workers(1, timeout=300)
        cluster.reshape(worker_options=None, memory="1T")
        with pytest.raises(DidNotStart, match="The lab refuses another job"):
            cluster.wait_for_workers(1, timeout=240)
        cluster.reshape(memory="500M")
        assert client.submit(abs, -1).result(timeout=240) == 1

        pending = client.submit(time.sleep, 600)
        lab.admin.stop_cluster(cluster.name, owner="ada")
        with pytest.raises(FutureCancelledError):
            pending.result(timeout=240)
        with pytest.raises(LabyardError, match=r"The scheduler of \S+ has ended"):
            cluster.wait_for_workers(2, timeout=240)


def test_a_job_waits_for_resources_and_one_that_is_preempted_is_replaced(lab, ada, bob, caplog):
    with lab.hub.with_settings(leases={"notice": "100s"}):
        lab.until_online()
        bob.create("left", machine="left", cpus=3)
        bob.create("right", machine="right", cpus=4)
        with dask_of(ada, n_workers=1) as (cluster, client):
            answer = client.submit(abs, -1)
            until(lambda: f'Job "{cluster.name}-1" is queued' in caplog.text)
            with pytest.raises(TimeoutError, match=r"0 of 1 workers are there\. Job \S+ is queued"):
                cluster.wait_for_workers(1, timeout=0.1)
            bob.client.stop("right")
            assert answer.result(timeout=240) == 1
            [first], held = jobs_of(client), client.scatter("only here")
            assert places(ada, cluster)[first] == "right"

            bob.settle(bob.client.stop("left"))
            lab.admin.override(first, owner="ada", until="now", reason="A deadline")
            bob.settle(bob.client.start("right"))
            assert first not in jobs_of(client)
            assert held.result() == "only here"
    lab.until_online()


def test_a_dask_cluster_adapts_from_no_worker_to_its_maximum_and_back_when_used_asynchronously(ada):
    def only_the_scheduler_is_left():
        return len(ada.client.environments()) == 1

    async def work():
        options = SMALL | {"lab": ada.client, "asynchronous": True}
        async with (
            LabyardCluster(**options) as cluster,
            Client(cluster, asynchronous=True) as client,
        ):
            cluster.adapt(maximum_jobs=2, target_duration="1s")
            naps = client.map(lambda _: Event("two are there").wait(), range(40))
            await cluster.wait_for_workers(2, timeout=240)
            await Event("two are there", client).set()
            await wait(naps)
            logs = await cluster.get_logs()
            assert logs.keys() == {"Cluster", "Scheduler", f"{cluster.name}-1", f"{cluster.name}-2"}
            assert "Registered to" in logs[f"{cluster.name}-1"]
            del naps
            await asyncio.to_thread(until, only_the_scheduler_is_left, 120)

    asyncio.run(work())
