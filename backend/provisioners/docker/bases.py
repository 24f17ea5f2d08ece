"""Images unpacked as plain folders: the read-only half of each disk.

Docker's own copy would do only with one storage driver, and only until someone prunes it.
"""

import json
import subprocess
import tempfile
import threading
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from backend.provisioners.docker.engine import Engine
from backend.provisioners.folders import made_whole
from backend.provisioners.interface import Progress, ProvisionError
from backend.provisioners.programs import last_lines


@dataclass(frozen=True)
class Base:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def root(self) -> Path:
        return self.folder / "root"

    @property
    def variables(self) -> dict[str, str]:
        pairs = json.loads((self.folder / "base.json").read_text())["variables"]
        return dict(pair.split("=", 1) for pair in pairs if "=" in pair)


class Bases:
    def __init__(self, engine: Engine, folder: Path) -> None:
        self._engine = engine
        self._folder = folder
        self._unpacking: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def get(self, base_id: str) -> Base:
        base = Base(self._folder / base_id)
        if not base.root.is_dir():
            raise ProvisionError(
                f"The image under this disk is missing from the machine ({base.folder}). The disk "
                "is untouched: ask an admin to restore that folder."
            )
        return base

    def unpack(self, image: str, progress: Progress) -> Base:
        """The base for an image that Docker has. Unpacks it, unless that was done before."""
        details = self._engine.api.inspect_image(image)
        base = Base(self._folder / details["Id"].removeprefix("sha256:"))
        with self._unpacking[base.id]:
            if not base.folder.exists():
                progress(f"Unpacking the image {image}")
                with made_whole(base.folder) as draft:
                    self._export(details["Id"], draft / "root")
                    variables = (details.get("Config") or {}).get("Env") or []
                    facts = {"image": image, "variables": variables}
                    (draft / "base.json").write_text(json.dumps(facts))
        return base

    def _export(self, image_id: str, root: Path) -> None:
        api = self._engine.api
        root.mkdir()
        container = api.create_container(image_id, entrypoint=["never-run"], network_disabled=True)
        # No attribute but file capabilities: others would steer the overlay that is put on top.
        tar = ["tar", "--extract", "--numeric-owner", "--same-permissions", "--xattrs"]
        tar += ["--xattrs-include=security.capability", "--exclude=.dockerenv"]
        try:
            with tempfile.TemporaryFile("w+", errors="replace") as errors:
                process = subprocess.Popen(tar, cwd=root, stdin=subprocess.PIPE, stderr=errors)
                # A broken pipe means that tar gave up, and its own words say why.
                with suppress(BrokenPipeError), process:
                    assert process.stdin
                    process.stdin.writelines(api.export(container))
                if process.wait():
                    errors.seek(0)
                    reason = last_lines(errors.read())
                    raise ProvisionError(f"The image could not be unpacked: {reason}")
        finally:
            api.remove_container(container, v=True)
