"""Environments that are set up from a project."""

import math
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from labyard.calls.base import SECONDS_FOR_A_RESTART, segment
from labyard.calls.environments import EnvironmentCalls
from labyard.calls.files import FileCalls
from labyard.copying.tally import OnProgress
from labyard.errors import LabyardError, SetupFailed, Unreachable
from labyard.fields import EnvironmentFields
from labyard.models import Environment, Setup

_POLL_SECONDS = 20


class ProjectCalls(EnvironmentCalls, FileCalls):
    def create_from_project(
        self,
        name: str,
        source: str | os.PathLike[str],
        *,
        on_output: Callable[[str], None] = lambda _: None,
        timeout: float | None = None,
        **fields: Unpack[EnvironmentFields],
    ) -> Environment:
        """Create an environment from a git address or a local folder, and wait until it is set up.

        If that raises SetupFailed, the environment stays, so that you can look.
        """
        fields["project"] = project = project_of(os.fspath(source), fields)
        self.wait(created := self.create(name, **fields), timeout=timeout)
        if "folder" in project:
            self.deliver_project(created.name, project["folder"])
        self.wait_for_setup(created.name, timeout=timeout, on_output=on_output)
        return self.environment(created.name)

    def deliver_project(
        self, name: str, folder: str | None, *, on_progress: OnProgress | None = None
    ) -> Setup:
        """Upload a project's folder, without the files that git ignores, and begin the set-up."""
        from labyard.projects.files import Files
        from labyard.projects.plan import ARRIVING

        if folder:
            ignored = Files.without_ignored(Path(folder)).left_out
            options: dict[str, Any] = {"on_progress": on_progress, "left_out": ignored}
            self.upload(name, f"{folder}/.", ARRIVING, recursive=True, **options)
        return Setup.of(self._call("POST", f"{_route(name)}/delivered"))

    def setup(
        self,
        name: str,
        *,
        owner: str | None = None,
        since: int | None = 0,
        seen: str | None = None,
        wait: float = 0,
    ) -> Setup:
        """Return the set-up, with its output from `since` on. `wait` for a change after `seen`."""
        query = {"owner": owner, "since": since, "seen": seen, "wait": wait or None}
        return Setup.of(self._call("GET", _route(name), None, **query))

    def set_up_again(self, name: str, *, rebuild: bool = False, restart: bool = False) -> Setup:
        """Repeat the set-up, from the files as they are now. The refusal may be `needs_restart`."""
        return Setup.of(self._call("POST", _route(name), {"rebuild": rebuild, "restart": restart}))

    def wait_for_setup(
        self,
        name: str,
        *,
        owner: str | None = None,
        timeout: float | None = None,
        on_output: Callable[[str], None] = lambda _: None,
    ) -> Setup:
        """Raise SetupFailed if the set-up fails, or if the environment stops before its end."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        on_output((now := self.setup(name, owner=owner)).output)
        answered_at = time.monotonic()
        while now.state == "running" and not now.paused_for:
            if (left := deadline - time.monotonic()) < 0:
                raise TimeoutError(f'The set-up of "{name}" is still running after {timeout:g} s.')
            position: dict[str, Any] = {"since": now.output_length, "seen": now.revision}
            try:
                now = self.setup(name, owner=owner, wait=min(left, _POLL_SECONDS), **position)
            except Unreachable:
                if time.monotonic() - answered_at > SECONDS_FOR_A_RESTART + _POLL_SECONDS:
                    raise
                time.sleep(0.5)
                continue
            answered_at = time.monotonic()
            on_output(now.output)
        if now.state != "done":
            raise SetupFailed(now.paused_for or now.problem)
        return now

    def report_setup(self, name: str, report: Mapping[str, Any]) -> Setup:
        """Only the set-up program in the environment calls this."""
        return Setup.of(self._call("POST", f"{_route(name)}/reports", report))


def project_of(source: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return the request's `project`. A mistake in a folder's files is raised here."""
    from labyard.projects import reading
    from labyard.projects.files import Files
    from labyard.projects.plan import WORKSPACES

    folder = Path(source).expanduser()
    if not source.strip() or not folder.is_dir():
        if folder.is_file():
            raise LabyardError(f"{source} is a file. Give the project's folder.")
        if ":" not in source and not _looks_like_an_address(source):
            raise LabyardError(f"There is no folder {source!r}, and it is not a git address.")
        return {"url": source}
    if (folder := folder.resolve()) in (Path.home().resolve(), Path(folder.anchor)):
        raise LabyardError(
            f"{folder} would be uploaded with all its files. Give the project's folder."
        )
    place, given = f"{WORKSPACES}/{folder.name}", fields.get("variables") or {}
    files, has_image = Files.without_ignored(folder), bool(fields.get("image"))
    plan = reading.read(files, place, given, fields.get("secrets") or (), has_image)
    # A preset may name an image, which only the portal knows.
    return {"folder": str(folder), **({} if fields.get("preset") else {"plan": asdict(plan)})}


def _looks_like_an_address(source: str) -> bool:
    first = source.partition("/")[0]
    return source.startswith("/datasets/") or ("." in first.strip(".") and source.count("/") > 1)


def _route(name: str) -> str:
    return f"/environments/{segment(name)}/setup"
