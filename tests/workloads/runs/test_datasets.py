"""A run never succeeds without a dataset that it uses."""

import pytest

from labyard import Refused
from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)

# As many programs do, it takes a missing folder for an empty one. It names no path in full.
COUNT = "import glob, sys; print(len(glob.glob(f'/{sys.argv[1]}/scans/*')))"


@pytest.fixture
def source(lab, shared):
    """The source folder of the dataset `scans`, which no machine can reach at first."""
    lab.admin.add_dataset("scans", str(shared / "scans"))
    until(lambda: all(any("scans" in x for x in m.warnings) for m in lab.admin.machines()))
    return shared / "scans"


@pytest.mark.slow
def test_a_run_that_names_its_path_waits_until_a_machine_has_it(ada, source):
    run = ada.client.run(["sh", "-c", "ls /datasets/scans | wc -l"])
    assert ada.client.show_run(run).state == "waiting"
    with pytest.raises(Refused, match='cannot reach the dataset "scans"'):
        ada.client.run(["ls", "/datasets/scans/"], queue=False)
    with pytest.raises(Refused, match='uses the dataset "scans", which is not in datasets'):
        ada.client.run(["ls", "/datasets/scans"], datasets=[])
    (source.with_name("new") / "a").mkdir(parents=True)
    source.with_name("new").rename(source)
    assert ada.client.wait_for_run(run).state == "succeeded"
    assert ada.client.run_log(run) == "1\n"


@pytest.mark.slow
def test_a_run_whose_code_looks_for_it_fails_and_names_it_and_others_succeed(ada, source):
    done = ada.labyard("run", "--", "python3", "-c", COUNT, "datasets")
    assert (done.returncode, done.stdout) == (125, "0\n")
    assert 'failed. It looked for the dataset "scans", which was not available' in done.stderr
    for line, status in {
        "find $top/scans -name '*.png' | wc -l": 125,
        "cat $top/scans/labels | wc -l": 125,
        "ls -l $top; df": 0,
    }.items():
        assert ada.labyard("run", "--", "sh", "-c", f"top=/datasets; {line}").returncode == status


def test_a_run_whose_dataset_was_removed_while_it_waited_fails_and_names_it(lab, ada, source):
    run = ada.client.run(["true"], datasets=["scans"])
    lab.admin.remove_dataset("scans")
    ended = ada.client.wait_for_run(run)
    assert (ended.state, 'The dataset "scans" has been removed' in ended.detail) == ("failed", True)


def test_a_run_that_loses_its_dataset_as_it_runs_fails(lab, ada, shared):
    lab.admin.add_dataset("scans", str(shared))
    run = ada.client.run(["sh", "-c", "cd /datasets; echo; while ls scans; do sleep 0.1; done"])
    until(lambda: ada.client.run_log(run))
    lab.admin.remove_dataset("scans")
    assert 'looked for the dataset "scans"' in ada.client.wait_for_run(run).detail
