"""A lab that the first release made, with its environments at work, is taken over by this code."""

import io
import zipfile
from functools import partial

import pytest

from labyard.errors import Refused
from tests.support.lab import background, contents, graceful_stop
from tests.support.lab.counter import Counter
from tests.support.lab.drives import Drive, disk_file
from tests.support.lab.lab import Lab
from tests.support.lab.members import Member
from tests.support.lab.release import reading_older_replies, unpack_release
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(900)]

GIB = 1 << 30
DISKS = {"running": "4G", "stopped": "10G", "large": "60G", "no-inodes": "64M"}
AS_ROOT = """
mkdir /opt/kept && cd /opt/kept && cp /usr/bin/id setuid && chmod 4755 setuid
install -d -m 700 -o 1553209999 -g 70000 foreign && echo theirs >foreign/file
python3 -c 'import os; os.setxattr("setuid", "user.note", b"kept")'
"""
FACTS = "sudo find /opt/kept ~/thesis -printf '%p %U:%G %m %C@\\n' | sort; /opt/kept/setuid -u"


@pytest.fixture
def lab():
    with reading_older_replies(), Sandbox() as sandbox:
        release = unpack_release(sandbox.folder)
        with (lab := Lab(sandbox, {"small": (8, "8G")}, release=release)).admin:
            yield lab


def test_environments_runs_and_reservations_survive_an_upgrade(lab):
    machine, written = lab.machines["small"], {}
    drive = Drive(machine, size="75G")
    until(lambda: 60 * GIB < lab.admin.machine("small").disk_bytes < 150 * GIB)
    lab.until_online()
    ada = Member(lab, "ada", in_directory=True)
    with ada.client:
        for name, size in DISKS.items():
            ada.create(name, disk=size, memory="512M")
            written[name] = contents.write(ada, name, "thesis")
        assert ada.ssh("stopped", "sudo sh -e", stdin=AS_ROOT).returncode == 0
        facts = ada.output("stopped", FACTS)
        assert "No space" in ada.ssh("no-inodes", "seq 5000 | xargs touch").stderr
        assert disk_file(lab, ada, "running").stat().st_blocks * 512 < GIB
        for name in DISKS.keys() - {"running"}:
            ada.settle(ada.client.stop(name))
        counter = Counter(ada, "running")

        # The command of that release, which must work after the upgrade too.
        labyard = partial(ada.labyard, PYTHONPATH=str(lab.hub.release / "client"))
        ended, going = "1", "2"
        assert labyard("run", "--", "sh", "-c", "echo done; echo 1 >result").stdout == "done\n"
        waiting = "echo early; until [ -e /tmp/go ]; do sleep 0.2; done; echo late"
        assert labyard("run", "--detach", "--", "sh", "-c", waiting).stdout == f"{going}\n"
        until(lambda: labyard("runs", "logs", going).stdout)
        ada.client.reserve("class", start="in 5h", duration="2h", cpus=1)

        with drive.filled(leaving=15 * GIB):
            with lab.hub.stopped():
                machine.agent.end()
                lab.hub.release = None
            machine.start_agent(stop_grace="1m")
            lab.until_online()

            assert counter.goes_on()
            until(lambda: disk_file(lab, ada, "running").stat().st_blocks * 512 >= 4 * GIB)
            ada.output(f"run-{going}", "setsid -f sh -c 'sleep 1; touch /tmp/go' &>/dev/null")
            assert ada.client.wait_for_run(going).state == "succeeded"
            assert [ada.client.run_log(run) for run in (ended, going)] == [
                "done\n",
                "early\nlate\n",
            ]
            with zipfile.ZipFile(io.BytesIO(ada.client.run_files(ended))) as files:
                assert [files.read(name) for name in files.namelist()] == [b"1\n"]
            assert labyard("run", "--", "echo", "new").stdout == "new\n"
            assert [reservation.name for reservation in ada.client.reservations()] == ["class"]
            with graceful_stop.savers(ada, "running") as files:
                assert ada.settle(ada.client.stop("running")).detail == ""
            for name in DISKS:
                ada.settle(ada.client.start(name))
            assert {
                name: contents.read(ada, name, sums) for name, sums in written.items()
            } == written
            graceful_stop.assert_saved(ada, "running", files)
            # Equal change times show that the upgrade has not changed the files' owners.
            assert ada.output("stopped", FACTS) == facts
            assert (
                ada.output("stopped", "awk '$1 == 0 { print ($2 > 0) }' /proc/self/uid_map") == "1"
            )
            ada.output("stopped", "sudo tee -a /opt/kept/foreign/file <<<x; sudo rm -r /opt/kept")
        assert [notice.subject for notice in lab.admin.notices()] == []
    lab.assert_no_errors_logged()


def test_queued_work_bookings_and_saved_images_survive_an_upgrade(lab):
    machine, ada = lab.machines["small"], Member(lab, "ada")
    with ada.client as client:
        ada.create("booked")
        ada.output("booked", "sudo sh -c 'echo saved >/opt/tool'")
        assert client.save("booked", "tools").state == "ready"
        ada.settle(client.stop("booked"))
        ada.create("from-image", image="tools", cpus=1)
        counter = Counter(ada, "from-image")
        ada.create("in-the-way", cpus=6)
        client.reserve("weekly", start="in 3d", duration="2h", cpus=2, weeks=3)
        client.reserve("soon", start="in 2d", duration="1h", environment="booked")

        def submit(*arguments):
            done = ada.labyard("run", "--detach", *arguments, PYTHONPATH=str(old_client))
            assert done.returncode == 0, done.stderr
            return done.stdout.strip()

        old_client = lab.hub.release / "client"
        queued = submit("--cpus=2", "--image=tools", "--", "cat", "/opt/tool")
        array = submit("--cpus=2", "--array=0-5", "--", "sh", "-c", "echo task $LABYARD_INDEX")
        after = submit(f"--after={queued}", "--", "echo", "after")
        assert client.create("queued", cpus=2, queue=True).state == "waiting"

        def waiting_work_and_bookings():
            return (
                [client.show_run(run).state for run in (queued, array, after)],
                client.environment("queued").state,
                {
                    (found.name, found.environment, found.cpus, time.start, time.end)
                    for found in client.reservations()
                    for time in found.times
                },
            )

        before = waiting_work_and_bookings()
        assert (before[:2], len(before[2])) == ((["waiting"] * 3, "waiting"), 4)
        with lab.hub.stopped():
            machine.agent.end()
            lab.hub.release = None
        machine.start_agent()
        lab.until_online()

        assert waiting_work_and_bookings() == before
        assert counter.goes_on()
        with pytest.raises(Refused, match="CPUs") as refusal:
            client.reserve("too-much", start="in 3d", duration="1h", cpus=7)
        assert refusal.value.code == "no_room"

        ada.settle(client.stop("in-the-way"))
        ada.until_state("queued", "running")
        for run in (queued, array, after):
            assert client.wait_for_run(run).state == "succeeded"
        assert [client.run_log(run) for run in (queued, after)] == ["saved\n", "after\n"]
        assert [client.run_log(f"{array}.{index}") for index in range(6)] == [
            f"task {index}\n" for index in range(6)
        ]

        assert counter.goes_on()
        ada.create("new", image="tools")
        ada.restart("from-image")
        for name in ("new", "from-image"):
            assert ada.output(name, "cat /opt/tool") == "saved"
        client.change_reservation("soon", start="now", duration="1h")
        ada.until_state("booked", "running")
    lab.assert_no_errors_logged()


def test_access_ends_in_a_container_that_the_first_release_started(lab):
    machine, folder = lab.machines["small"], lab.hub.shared / "scans"
    folder.mkdir()
    (folder / "file").write_text("private")
    ada, bob = Member(lab, "ada"), Member(lab, "bob")
    with ada.client, bob.client:
        lab.admin.add_dataset("scans", str(folder))
        ada.create("x")
        ada.client.share("x", "bob", understood=True)
        background.start(ada, "x", "owner")
        background.start(ada, "x", "reader", "file = open('/datasets/scans/file')")
        with lab.hub.stopped():
            machine.agent.end()
            lab.hub.release = None
        machine.start_agent()
        lab.until_online()

        background.start(bob, "ada+x", "guest")
        lab.admin.remove_dataset("scans")
        background.until_only(ada, "x", {"owner", "guest"}, of={"reader"})
        ada.client.unshare("x", "bob")
        background.until_only(ada, "x", {"owner"}, of={"guest"})
    lab.assert_no_errors_logged()
