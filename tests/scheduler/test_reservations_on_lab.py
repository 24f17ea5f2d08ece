"""Reservations and idleness on the real clock, with short times in the settings."""

import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.lab.members import Shell
from tests.support.lab.small_image import import_small_image
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)

SAVES_ON_SIGTERM = "trap 'echo saved >/scratch/work; exit' TERM; while :; do sleep 0.2; done"


@pytest.mark.slow
def test_a_reservation_preempts_a_borrower_and_its_environment_answers_at_its_start(lab, ada, bob):
    large = lab.machines["large"]
    import_small_image(large, "lesson:1")
    lab.add_to_catalog("lesson:1")

    def is_fetched():
        return any(
            "lesson:1" in path.read_text() for path in large.state_folder.glob("bases/*/base.json")
        )

    with lab.hub.with_settings(leases={"notice": "3s", "handover": "20s"}):
        lab.until_online()
        ada.create("train", cpus=8, duration="1s")
        ada.output("train", f'nohup sh -c "{SAVES_ON_SIGTERM}" >/dev/null 2>&1 &')
        until(lambda: ada.client.environment("train").borrowed)
        with ada.shell("train") as shell:
            start = datetime.now(UTC) + timedelta(seconds=28)
            spec = {"cpus": 8, "image": "lesson:1", "new_environment": "lesson"}
            bob.client.reserve("class", start=start, duration="1h", **spec)
            until(is_fetched)
            assert bob.client.environment("lesson").state == "stopped"
            shell.until_notified('Environment "train" will be stopped on')

        time.sleep(max(0, (start - datetime.now(UTC)).total_seconds()))
        assert bob.output("lesson", "tool") == "found"
        assert bob.client.environment("lesson").reservation == "class"
        assert " for a reservation." in ada.client.environment("train").detail

        assert ada.client.start("train", queue=True).queue_place == 1
        bob.client.cancel_reservation("class")
        bob.client.stop("lesson")
        ada.until_state("train", "running")
        assert ada.output("train", "cat /scratch/work") == "saved"


@pytest.mark.slow
def test_any_kind_of_work_counts_as_activity_but_an_open_shell_does_not(lab, ada):
    works = {
        "computing": "timeout 60 nice sh -c 'while :; do timeout 0.3 yes; sleep 0.5; done'",
        "writing": "while dd if=/dev/zero of=f bs=1M count=1 conv=fsync; do sleep 0.5; done",
    }
    with lab.hub.with_settings(leases={"idle_after": "8s", "notice": "1s"}), ExitStack() as shells:
        lab.until_online()
        names = [*works, "sending", "typing", "forgotten"]
        for asked in [ada.client.create(name) for name in names]:
            ada.settle(asked)
        for name, work in works.items():
            ada.output(name, f'nohup sh -c "{work}" >/dev/null 2>&1 &')
        typing, forgotten = (shells.enter_context(ada.shell(name)) for name in names[-2:])
        print("while sleep 1; do echo 12:00; done", file=forgotten.stdin, flush=True)
        sending = shells.enter_context(Shell(ada.ssh_line("sending")))

        print("exec cat >/dev/null", file=sending.stdin, flush=True)

        def is_borrowed():
            typing.answers()
            print("#" * 50_000, file=sending.stdin, flush=True)
            return ada.client.environment("forgotten").borrowed

        until(is_borrowed)
        forgotten.until_notified('Environment "forgotten" has been idle for 8s')
        found = {
            environment.name: (environment.state, environment.raw["idle"])
            for environment in ada.client.environments()
        }
        assert found == {name: ("running", name == "forgotten") for name in names}
