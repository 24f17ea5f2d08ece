"""`labyard doctor`: this computer's software, the sign-in, and each machine's software."""

import shutil
import subprocess
import sys
from pathlib import Path

import typer

from labyard.cli import statuses
from labyard.cli.base import App, connect
from labyard.cli.output import counted, say, show_if_json, show_table
from labyard.errors import ignoring
from labyard.sizes import size

app = App("Your account")

# Each program with its package, and what needs it.
_PROGRAMS = {
    "ssh": ("openssh-client", "labyard ssh"),
    "git": ("git", "uploading a git work tree"),
}


@app.command()
def doctor() -> None:
    """Check this computer, your sign-in and the lab's machines.

    It names the software that this computer lacks, with the command that installs it. That part
    needs no lab. It then shows each machine's driver, CUDA, Docker and kernel versions. Admins also
    see the result of each machine's self-test, and the state of the snapshot store.
    """
    _check_this_computer()
    client = connect()
    machines = client.machines()
    store = None
    with ignoring("forbidden", "environment_credential", "not_found"):
        store = client.snapshot_store()
    if not show_if_json(machines):
        say(f"{client.url} answers, and you are signed in.")
        tests = any(machine.self_test for machine in machines)
        header = "MACHINE", "STATE", "DRIVER", "CUDA", "DOCKER", "KERNEL", "SELF-TEST" * tests
        rows = [
            (
                *(machine.name, machine.state),
                *(machine.versions.driver or "-", machine.versions.cuda or "-"),
                *(machine.versions.docker or "-", machine.versions.kernel or "-"),
                machine.self_test.state if machine.self_test else "",
            )
            for machine in machines
        ]
        show_table([header, *rows] if rows else [])
        for machine in machines:
            if machine.state == "broken" and machine.detail:
                say(f"{machine.name}: {machine.detail} On it, run: sudo labyard-agent doctor")
            for warning in machine.warnings:
                say(f"{machine.name}: {warning}")
        if store:
            content = f"{size(store.size_bytes)} in {counted(store.snapshots, 'snapshot')}"
            say(f"The snapshot store {store.location} has {content}.")
            for text in filter(None, (store.problem, store.warning)):
                say(text)
    has_failed = any(m.self_test and m.self_test.state == "failed" for m in machines)
    if has_failed or (store and store.problem):
        raise typer.Exit(statuses.FAILED)


def _check_this_computer() -> None:
    """This changes no exit status: a portal's host or a laptop need not run environments."""
    for program, (package, use) in _PROGRAMS.items():
        if not shutil.which(program):
            say(
                f"{program} is missing, and {use} needs it. "
                f"On Debian or Ubuntu, run: sudo apt install {package}"
            )
    if not Path(sys.executable).with_name("labyard-agent").exists():
        return
    # -P keeps a folder named `agent` in the working folder from being imported.
    command = [sys.executable, "-P", "-m", "agent.missing_software"]
    found = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if found.returncode:
        say("This computer's software could not be checked. The reason is above.")
    elif found.stdout:
        say("To run environments, this computer needs more software:")
        for line in found.stdout.splitlines():
            say(f"  {line}")
    else:
        say("This computer has the software that it needs to run environments.")
