"""Code goes up for a run, its results come back, and a retry finds its checkpoint."""

import hashlib
import json
import os
import signal
import subprocess

import psutil
import pytest

from labyard import IncompleteCopy
from tests.support.lab.hosts import clean_variables
from tests.support.lab.machine import PROGRAMS
from tests.support.lab.waiting import until
from tests.support.work_trees import committed, contents, write

pytestmark = pytest.mark.lab(2)

LISTING = """
import json, os
found = {}
for folder, _, names in os.walk(".."):
    for path in (os.path.join(folder, name) for name in names):
        link = os.path.islink(path)
        found[path[3:]] = os.readlink(path) if link else open(path).read()
print(json.dumps([os.getcwd(), os.access("go.sh", os.X_OK), os.stat("go.sh").st_uid, found]))
"""
ODD_NAME = os.fsdecode(b"caf\xe9 \n.txt")


def succeeded(done):
    assert done.returncode == 0, done.stderr
    return done


def ended(member, run):
    return member.client.wait_for_run(run, timeout=member.patience)


def test_a_run_works_in_the_work_tree_as_it_is_now(ada, tmp_path):
    files = {".gitignore": "data/\n", "src/go.sh": "old", "gone": "", "deep/" + "x" * 200: "long"}
    top = committed(tmp_path / "my project", files)
    write(top, {"src/go.sh": "new", ODD_NAME: "untracked", "data/secret": "ignored"})
    committed(top / "vendor/library", {"code.py": "nested"})
    (top / "gone").unlink()
    (top / "src/go.sh").chmod(0o755)
    (top / "link").symlink_to("/no/such/file")

    done = succeeded(ada.labyard("run", "python3", "-c", LISTING, cwd=top / "src"))

    expected = {".gitignore": "data/\n", "src/go.sh": "new", "deep/" + "x" * 200: "long"}
    expected |= {ODD_NAME: "untracked", "vendor/library/code.py": "nested", "link": "/no/such/file"}
    assert json.loads(done.stdout) == ["/workspaces/my project/src", True, ada.uid, expected]
    assert 'Uploaded "my project": 6 files' in done.stderr
    assert not ada.client.show_run("run").has_files
    assert succeeded(ada.labyard("run", "--no-upload", "ls", cwd=top)).stdout == ""


@pytest.mark.slow
def test_a_queued_array_has_the_code_as_submitted_and_its_results_come_by_index(ada, tmp_path):
    script = "echo first $LABYARD_INDEX >out/result; echo changed >>notes; echo x >~/elsewhere"
    script += "; [ $LABYARD_INDEX = 2 ] || head -c 700000 /dev/urandom >out/large"
    top = committed(tmp_path / "sweep", {"go.sh": script, "notes": "old\n", "out/kept": "same"})
    gate = ada.client.run(["sleep", "600"], keep="nothing")
    flags = ("--detach", "--after-any", gate.id, "--array", "2,10-15")
    run = succeeded(ada.labyard("run", *flags, "sh", "go.sh", cwd=top)).stdout.strip()
    write(top, {"go.sh": "exit 1"})
    succeeded(ada.labyard("run", "--keep", "nothing", "true", cwd=top))
    ada.client.cancel_run(gate)
    assert ended(ada, run).tasks == {"succeeded": 7}

    succeeded(ada.labyard("runs", "files", run, "--into", tmp_path / "results"))

    found = contents(tmp_path / "results")
    for index in (2, *range(10, 16)):
        assert found.pop(f"{index}/out/result") == f"first {index}\n".encode()
        assert found.pop(f"{index}/notes") == b"old\nchanged\n"
        assert found.pop(f"{index}/home/{ada.name}/elsewhere") == b"x\n"
        assert index == 2 or len(found.pop(f"{index}/out/large")) == 700_000
    assert found == {}


def test_results_never_replace_a_different_file_or_leave_their_folder(ada, tmp_path):
    top, outside = committed(tmp_path / "tree", {"a": ""}), tmp_path / "outside"
    outside.mkdir()
    script = "echo new | tee same differs onto-link; mkdir into; touch into/file; ln -s /etc link"
    script += "; sudo sh -c 'umask 077; echo root >private'"
    run = ended(ada, ada.client.run(["sh", "-c", script], upload=top))
    write(target := tmp_path / "target", {"same": "new\n", "differs": "my\n\n"})
    (target / "into").symlink_to(outside)
    (target / "onto-link").symlink_to(outside / "victim")

    done = ada.labyard("runs", "files", run.id, "--into", target)

    assert done.returncode == 1
    assert f"{target}/differs: A different file is here already" in done.stderr
    assert "3 files or folders were not copied" in done.stderr
    links = {"into": str(outside), "onto-link": str(outside / "victim"), "link": "/etc"}
    assert (
        contents(target) == {"same": b"new\n", "differs": b"my\n\n", "private": b"root\n"} | links
    )
    with pytest.raises(IncompleteCopy, match="1 file or folder"):
        ada.client.download_run_files(run, target, overwrite=True)
    assert contents(target)["differs"] == contents(target)["onto-link"] == b"new\n"
    assert contents(outside) == {}


def test_an_interrupted_download_goes_on_within_its_file(ada, tmp_path):
    script = "echo a >a; head -c 30M /dev/urandom >large; echo z >z; sha256sum <large"
    run = ended(
        ada, ada.client.run(["sh", "-c", script], upload=committed(tmp_path / "t", {"x": ""}))
    )
    target, progress = tmp_path / "target", []

    def interrupt(done, _):
        if done > 20 << 20:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        ada.client.download_run_files(run, target, on_progress=interrupt)
    assert not (target / "large").exists()
    fetched = ada.client.download_run_files(run, target, on_progress=lambda *p: progress.append(p))

    assert progress[0][0] > 20 << 20
    assert progress[-1] == (fetched.size_bytes, run.files_bytes) == ((30 << 20) + 4,) * 2
    found = contents(target)
    assert hashlib.sha256(found.pop("large")).hexdigest() in ada.client.run_log(run)
    assert found == {"a": b"a\n", "z": b"z\n"}


@pytest.mark.slow
def test_the_results_of_a_run_that_filled_its_disk_can_be_fetched(ada, tmp_path):
    script = "seq 3000 | xargs touch; cat /dev/zero >filler"
    run = ended(ada, ada.client.run(["sh", "-c", script], disk="100M"))
    assert run.state == "failed"
    assert ada.client.download_run_files(run, tmp_path).files == 3001


@pytest.mark.slow
def test_an_upload_that_does_not_fit_on_the_disk_fails_before_the_command(ada, tmp_path):
    write(tmp_path, {"large": bytes(120 << 20)})
    done = ada.labyard("run", "--upload", "--disk", "100M", "echo", "began", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (125, "")
    assert "No space left on device" in done.stderr


@pytest.mark.parametrize("flag", ["--upload", "--no-upload"])
def test_each_attempt_finds_the_checkpoint_and_its_log_is_kept(ada, tmp_path, flag):
    write(top := tmp_path / "train", {"steps": ""})
    script = "echo $LABYARD_ATTEMPT >>steps; touch of-$LABYARD_ATTEMPT; echo $(cat steps - ); "
    script += "[ $(wc -l <steps) = 3 ]"

    done = succeeded(
        ada.labyard("run", flag, "--retries", "5", "sh", "-c", script, cwd=top, stdin="input")
    )

    assert done.stdout == "1 input\n1 2 input\n1 2 3 input\n"
    assert "Attempt 2 has ended. It ended with status 1." in done.stderr
    assert succeeded(ada.labyard("runs", "logs", "run", "--attempt", "2")).stdout == "1 2 input\n"
    ada.client.download_run_files("run", tmp_path / "results")
    found = {name.split("/")[-1]: data for name, data in contents(tmp_path / "results").items()}
    assert found == {"steps": b"1\n2\n3\n", "of-1": b"", "of-2": b"", "of-3": b""}


@pytest.mark.slow
def test_an_upload_replaces_the_older_work_tree_in_a_copied_environment(ada, tmp_path):
    ada.create("work")
    script = "sudo install -do $USER /workspaces/tree; cd /workspaces/tree; git init -q; "
    ada.output("work", script + "echo built >.gitignore; touch built deleted; echo old >code")
    top = committed(tmp_path / "tree", {"code": "new\n"})
    done = succeeded(
        ada.labyard("run", "--from", "work", "sh", "-c", "pwd; ls -A; cat code", cwd=top)
    )
    assert done.stdout.split() == ["/workspaces/tree", "built", "code", "new"]


LARGE_RESULTS = """
import os, random
random.seed(1)
with open("weights", "wb") as file:
    for _ in range(2048):
        file.write(os.urandom(1 << 20))
for number in range(20000):
    os.makedirs(f"small/{number % 7}", exist_ok=True)
    open(f"small/{number % 7}/{number}", "wb").write(random.randbytes(number % 3000))
"""
DIGEST = "find weights small -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum"


@pytest.mark.slow
def test_two_gigabytes_and_many_files_come_back_in_constant_memory(lab, ada, tmp_path):
    top, target = committed(tmp_path / "tree", {"make.py": LARGE_RESULTS}), tmp_path / "target"
    run = ada.client.run(["sh", "-c", f"python3 make.py; {DIGEST}"], upload=top, disk="3G")
    assert ended(ada, run).state == "succeeded"
    variables = clean_variables(LABYARD_URL=ada.client.url, LABYARD_TOKEN=ada.token)
    line = [PROGRAMS / "labyard", "runs", "files", run.id, "--into", target]
    with subprocess.Popen(line, env=variables, stdout=subprocess.DEVNULL) as killed:
        until(lambda: any(part.stat().st_size > 500 << 20 for part in target.glob(".*.part")), 200)
        assert psutil.Process(killed.pid).memory_info().rss < 100 << 20
        killed.send_signal(signal.SIGKILL)

    assert succeeded(ada.labyard(*line[1:])).stdout == f"{target}/weights\n"

    digest = subprocess.run(DIGEST, shell=True, cwd=target, capture_output=True, text=True).stdout
    assert digest == ada.client.run_log(run)
    assert sorted(path.name for path in target.iterdir()) == ["small", "weights"]
