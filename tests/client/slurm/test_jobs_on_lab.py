"""Slurm's commands inside real containers."""

import os
import shlex

import pytest

from tests.support.lab.waiting import until

pytestmark = pytest.mark.lab(2)


@pytest.fixture
def inside(ada):
    ada.create("login", machine="large")
    return lambda script: ada.output("login", f"set -e; {script}")


def state_of(inside, job):
    return inside(f"sacct -nXP -o state,exitcode -j {job}")


def test_a_job_has_the_software_the_variables_and_the_live_folder_of_its_environment(ada, inside):
    script = "#!/bin/bash\n#SBATCH -J 'my job' -A physics\nuntil [ -e late ]; do sleep 0.1; done\n"
    script += 'greet "$1" "$MINE" $(pwd); shown; echo job >~/from-job'
    inside("printf '#!/bin/sh\\necho hello \"$@\"' | sudo install /dev/stdin /usr/local/bin/greet")
    inside(f"mkdir work; printf %s {shlex.quote(script)} >work/job.sh")
    exports = "shown() { echo function; }; export -f shown; export MINE=$'caf\\xc3\\xa9'"

    done = ada.ssh("login", f"cd work; {exports}; sbatch job.sh 'an argument'")

    job = done.stdout.removeprefix("Submitted batch job ").strip()
    assert done.stderr.startswith("sbatch: These options have no effect here: --account\n")
    assert done.stderr.endswith("are cancelled if the environment stops.\n")
    until(lambda: inside("squeue -ho '%i|%j|%T'") == f"{job}|my job|RUNNING")
    inside("touch work/late")
    until(lambda: state_of(inside, job) == "COMPLETED|0:0")
    assert inside(f"cat work/slurm-{job}.out from-job").split("\n") == [
        *(f"hello an argument café /home/{ada.name}/work", "function", "job")
    ]
    assert not ada.client.show_run(job).has_files
    assert inside("squeue -h") == ""
    assert ada.client.notices() == []

    snapshots = ada.client.snapshots("login")
    assert inside("srun greet again") == "hello again"
    assert ada.client.snapshots("login") == snapshots
    inside("sudo sed -i s/hello/bye/ /usr/local/bin/greet")
    assert inside("echo piped | srun sh -c 'greet $(cat)'") == "bye piped"


@pytest.mark.slow
def test_a_job_in_a_lab_home_runs_elsewhere_and_outlives_its_environment(lab, new_member, shared):
    grace = new_member("grace", in_directory=True, homeDirectory=str(home := shared / "grace"))
    home.mkdir(0o700)
    os.chown(home, grace.uid, grace.uid)
    grace.create("login", machine="small")
    other = "medium"
    wrap = "until [ -e go ]; do sleep 0.1; done; echo done"
    job = grace.output("login", f"sbatch --parsable -w {other} --wrap '{wrap}'")
    until((output := home / f"slurm-{job}.out").exists, grace.patience)

    grace.settle(grace.client.stop("login"))
    (home / "go").touch()

    run = grace.client.wait_for_run(job, timeout=grace.patience)
    assert (run.state, run.machine, output.read_text()) == ("succeeded", other, "done\n")


def test_jobs_in_an_environments_own_folder_end_with_it(ada, inside):
    job = inside("sbatch --parsable --wrap 'echo begun; sleep 600'")
    later = inside(f"sbatch --parsable -d afterany:{job} --wrap true")
    until(lambda: inside(f"cat slurm-{job}.out || true") == "begun", ada.patience)

    ada.restart("login")

    for run in map(ada.client.show_run, (job, later)):
        assert (run.state, 'its folder is on the disk of "login"' in run.detail) == (
            "cancelled",
            True,
        )
    assert inside(f"head -1 slurm-{job}.out") == "begun"


@pytest.mark.slow
def test_a_job_requeues_itself_and_submits_another(ada, inside):
    script = """#!/bin/sh
    echo attempt ${SLURM_RESTART_COUNT:-0} of $SLURM_JOB_NAME
    [ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; exec sleep 600; }
    sbatch --wait --quiet --output=inner --wrap 'echo inner in $SLURM_JOB_NAME'
    """
    inside(f"echo {shlex.quote(script)} | sbatch --wait --output=outer")
    assert inside("cat outer inner") == "attempt 0 of sbatch\nattempt 1 of sbatch\ninner in wrap"


@pytest.mark.slow
def test_secrets_reach_a_job_without_being_stored_with_it(lab, ada):
    ada.client.set_secret("HF_TOKEN", secret := "hf_a_value_that_must_not_be_stored")
    ada.create("login", secrets=["HF_TOKEN"])
    ada.output("login", "sbatch --wait --output=out --wrap 'echo $HF_TOKEN | rev'")
    assert ada.output("login", "cat out") == secret[::-1]
    for file in lab.hub.data.glob("*.db*"):
        assert secret.encode() not in file.read_bytes()
    assert list(lab.hub.data.glob("*.db"))


def test_a_link_cannot_get_a_dataset_mounted_as_a_shared_folder(lab, ada, shared):
    (shared / "scans").mkdir()
    lab.admin.add_dataset("scans", str(shared / "scans"))
    ada.create("login")
    ada.output("login", "sudo ln -s /datasets/scans /scratch/link")
    job = {"script": "", "shared_folders": ["/scratch/link", "/.labyard/start", "/var/tmp"]}
    program = f"""
import labyard
lab = labyard.Client()
run = lab.run(["cut", "-d ", "-f5", "/proc/self/mountinfo"], slurm={job})
print(lab.run_log(lab.wait_for_run(run)))
"""
    mounts = ada.output("login", f"/.labyard/kit/python/bin/python3 -Ic {shlex.quote(program)}")
    assert "/var/tmp" in mounts.split()
    assert "/scratch" not in mounts
    assert mounts.split().count("/datasets/scans") == 1
