"""`labyard run` and `labyard runs`, against the real portal."""

import io
import zipfile

import pytest

from labyard import Client
from tests.support.portal.runs import finish, prints

pytestmark = pytest.mark.portal


@pytest.mark.heavy
def test_a_member_detaches_lists_waits_fetches_and_forgets(stage, run, tmp_path, monkeypatch):
    [agent] = stage.agents
    monkeypatch.chdir(tmp_path)
    assert "array of 2" in run("run -d --name fit --array 0-1 -e A=b=c python fit.py -d --cpus 9")
    order = agent.start_of("fit-1-1")["command"]
    assert order["arguments"] == ["python", "fit.py", "-d", "--cpus", "9"]
    assert (order["variables"]["A"], order["folder"]) == ("b=c", str(tmp_path))
    assert "It comes after run 1." in run("run -d --after fit -- true")
    assert "priority -5" in run("runs priority 2 -5")
    assert "and continues" in run("runs wait fit --timeout 0", status=124)
    assert "You may mean: labyard runs cancel" in run("run cancel 1", status=2)
    assert "is not set in this shell" in run("run -e NO_SUCH_VARIABLE true", status=2)

    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("scratch/out", "42")
    for index, status in enumerate((0, 6)):
        prints(agent, f"fit-1-{index}", f"task {index}\n".encode())
        finish(agent, f"fit-1-{index}", status, ["/scratch/out"], packed.getvalue())
    assert "labyard runs files 1" in run("runs wait 1", status=6)
    assert "skipped" in run("runs wait 2", status=125)
    assert run("runs logs 1") == "==> 1.0 <== task 0 ==> 1.1 <== task 1"
    assert "task 1" in run("runs logs -f 1.1", status=6)
    assert "1 fit 1 succeeded, 1 failed 6 0:00:00 python fit.py" in run("runs list")
    assert "1.1 failed 6 0:00:00 m1" in run("runs show 1")

    run("runs files 1")
    assert (tmp_path / "fit-1/1/scratch/out").read_text() == "42"
    (tmp_path / "fit-1/0/scratch/out").write_text("43")
    assert "fit-1/0/scratch/out: A different file is here" in run("runs files 1", status=1)
    assert "Add --files" in run("runs forget 1", status=1)
    run("runs forget 1 --files")
    assert [shown["id"] for shown in run("runs list --json")] == ["2"]


def test_the_client_follows_the_pages_of_runs(stage, agent, ada):
    with Client(stage.url, ada.headers["Authorization"].split()[1]) as client:
        first = client.run(["true"], start="9:00", idempotency_key="once")
        assert client.run(["true"], start="9:00", idempotency_key="once") == first
        for _ in range(2):
            client.run(["true"], after_any=[first])
        client.page_size = 2
        assert [run.id for run in client.runs()] == ["3", "2", "1"]
        assert client.cancel_run(first).state == "cancelled"
        assert [run.id for run in client.runs(ended=True)] == ["1"]


def test_a_command_that_is_cut_in_the_list_says_so(run):
    run(f"run -d -- echo {'x' * 99}")
    assert run("runs list").endswith(f"echo {'x' * 55}…")
