"""From a project's folder to a working container, beside `devcontainer up`."""

import itertools
import json
import shutil
from contextlib import closing
from functools import partial
from pathlib import Path

from backend.provisioners.docker.default_image import NAME
from benchmarks.beside.bench import Bench, bench
from benchmarks.turns import compare, seconds
from tests.support.lab.campus import write_files

_PACKAGES = "pip setuptools wheel py-rattler"
_INSTALL = "python3 -m venv /opt/env && /opt/env/bin/pip install --no-deps -U -r requirements.txt"
_numbers = itertools.count()


def create(rounds: int = 5) -> None:
    if not (peer := shutil.which("devcontainer")):
        raise SystemExit("This needs devcontainer on the PATH: npm install -g @devcontainers/cli")
    with bench(on_a_campus=True) as lab:
        campus = lab.campus
        image = f"{campus.address}:5000/library/base"
        with closing(lab.machine.dockerd.api()) as api:
            api.tag(NAME, image, "1")
            api.push(image, "1")
        # Both sides get the mirror by these flags, since `devcontainer up` has no other way.
        mirror = f"--index-url {campus.url}/simple --trusted-host {campus.address}"
        build = f"COPY requirements.txt .\nRUN {_INSTALL} {mirror}\n"
        files = {"requirements.txt": _PACKAGES.replace(" ", "\n"), "train.py": "print('ok')"}
        projects = {
            "a Dockerfile": files
            | {
                "Dockerfile": f"FROM base:1\n{build}",
                ".devcontainer.json": json.dumps(
                    {"build": {"dockerfile": "Dockerfile"}, "postCreateCommand": "python3 train.py"}
                ),
            },
            "requirements.txt": files,
        }
        installs = json.dumps({"image": f"{image}:1", "postCreateCommand": f"{_INSTALL} {mirror}"})
        lab.machine.host.run("docker", "tag", NAME, "base:1")
        for title, ours in projects.items():
            # The peer does not read requirements.txt, so its users write this command.
            theirs = {".devcontainer.json": installs} | ours
            folders = [
                write_files(lab.lab.sandbox.folder / f"project-{next(_numbers)}", content)
                for content in (ours, theirs)
            ]
            for name, is_first in (("The first", True), ("A second", False)):
                sides = {
                    "Labyard": partial(_ours, lab, folders[0], is_first),
                    "devcontainer up": partial(_theirs, lab, peer, folders[1], is_first),
                }
                compare(f"{name} environment from {title}", "s", rounds, sides)


def _ours(lab: Bench, folder: Path, is_first: bool) -> float:
    [person] = lab.people
    flags = ["--cpus=2", "--memory=2G", "--disk=3G", *(["--rebuild"] if is_first else [])]
    took = seconds(lambda: person.command("create", "x", f"--project={folder}", *flags))
    person.delete("x")
    return took


def _theirs(lab: Bench, peer: str, folder: Path, is_first: bool) -> float:
    host, label = lab.machine.host, f"round={next(_numbers)}"
    flags = [f"--id-label={label}", *(["--build-no-cache"] if is_first else [])]
    took = seconds(lambda: host.run(peer, "up", f"--workspace-folder={folder}", *flags))
    made = host.run("docker", "ps", "--quiet", f"--filter=label={label}").stdout.split()
    host.run("docker", "rm", "--force", *made)
    return took
