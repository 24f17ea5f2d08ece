"""The features that a member uses for their own work."""

import os
import shutil
import subprocess
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.beside import ssh
from benchmarks.beside.bench import Bench, Person
from benchmarks.beside.features.measuring import Feature, Features, Ways, get, new_name


class OwnWork(Features):
    def __init__(self, lab: Bench, person: Person) -> None:
        super().__init__(lab, person)
        self._line = self._person.start("work", cpus=2, memory="2G", disk="8G")
        self._local: Path = lab.lab.sandbox.folder / "local"

    def all(self) -> list[Feature]:
        return [
            ("A file of {} MiB", 30, self._large_file),
            ("A folder of {} files", 400, self._small_files),
            ("A run with {} MiB of output", 5, self._output),
            ("A run that uploads and writes {} files", 400, self._run_files),
            ("A snapshot of {} MiB of new files", 30, self._snapshot),
            ("An array of {} tasks that wait", 50, self._array),
            ("A reservation for {} weeks", 5, self._reservation),
            ("{} environments", 8, self._environments),
        ]

    def _large_file(self, mebibytes: int) -> Ways:
        (file := self._empty_folder() / "large").write_bytes(os.urandom(mebibytes << 20))
        yield from self._copies(file, "/scratch/large")
        path = "/environments/work/files/content?path=/scratch/large"
        yield "down, API", partial(get, self._api, path)
        yield "down, page", partial(get, self._pages, path)

    def _small_files(self, count: int) -> Ways:
        yield from self._copies(self._files(count), "/scratch/small")
        path = "/environments/work/files?path=/scratch/small"
        yield "list, command", partial(self._command, "files", "work:/scratch/small")
        yield "list, client", lambda: list(self._client.files("work", "/scratch/small"))
        yield "list, page", partial(get, self._pages, path)

    def _copies(self, source: Path, inside: str) -> Ways:
        """Each copy goes to a new name, and is removed after the rounds."""

        def there() -> str:
            return f"/scratch/copy-{new_name()}"

        def here() -> Path:
            return self._local / f"copy-{new_name()}"

        *options, login = (word.replace("-p2222", "-P2222") for word in self._line[1:])
        scp, client = ["scp", "-rq", *options], self._client
        ssh.run(self._line, f"rm -rf {inside}")
        client.upload("work", source, inside, recursive=True)
        ways: dict[str, Callable[[], object]] = {
            "up, command": lambda: self._command("cp", "-r", source, f"work:{there()}"),
            "up, client": lambda: client.upload("work", source, there(), recursive=True),
            "up, scp": lambda: subprocess.check_call([*scp, source, f"{login}:{there()}"]),
            "down, command": lambda: self._command("cp", "-r", f"work:{inside}", here()),
            "down, client": lambda: client.download("work", inside, here(), recursive=True),
            "down, scp": lambda: subprocess.check_call([*scp, f"{login}:{inside}", here()]),
        }
        for way in ways.items():
            yield way
            ssh.run(self._line, "rm -rf /scratch/copy-*")
            subprocess.check_call("rm -rf copy-*", shell=True, cwd=self._local)

    def _output(self, mebibytes: int) -> Ways:
        printing = f"yes 'epoch 1, loss 0.25' | head -c {mebibytes}M"
        yield "run, command", partial(self._run, "--no-upload", "--", "sh", "-c", printing)
        run = self._last_run()
        yield "log, command", partial(self._command, "runs", "logs", run)
        yield "log, client", lambda: deque(self._client.run_output(run), 0)
        yield "log, page", partial(get, self._pages, f"/runs/{run}")

    def _run_files(self, count: int) -> Ways:
        folder = self._files(count)
        yield (
            "run, command",
            partial(self._run, "--upload", "--", "sh", "-c", "sed -i 1s/^/x/ *", folder=folder),
        )
        run, fetch = self._last_run(), self._client.download_run_files
        yield (
            "results, command",
            lambda: self._command("runs", "files", run, "--into", self._local / new_name()),
        )
        yield "results, client", lambda: fetch(run, self._local / new_name())
        yield "results, page", partial(get, self._pages, f"/runs/{run}")

    def _snapshot(self, mebibytes: int) -> Ways:
        def take(create: Callable[[str], object]) -> None:
            ssh.run(self._line, f"head -c {mebibytes}M /dev/urandom >~/data")
            create(new_name())

        ssh.run(self._line, "rm -rf /scratch/*")
        take(partial(self._client.create_snapshot, "work"))  # The first one stores the image.
        yield (
            "write and take, command",
            partial(take, partial(self._command, "snapshots", "create", "work")),
        )
        self._client.create_snapshot("work", name := new_name())
        clones = []

        def clone() -> None:
            clones.append(new_name())
            self._command("create", clones[-1], "--from", f"work@{name}")

        yield "clone, command", clone
        for made in clones:
            self._person.delete(made)
        for snapshot in self._client.snapshots("work"):
            self._client.delete_snapshot("work", snapshot.name)

    def _array(self, count: int) -> Ways:
        def submit() -> Any:
            return self._client.run(["true"], array=f"1-{count}", start="tomorrow 12:00")

        yield "submit and cancel, client", lambda: self._client.cancel_run(submit().id)
        run = submit().id
        yield "tasks, command", partial(self._command, "runs", "show", run)
        yield "tasks, client", lambda: list(self._client.run_tasks(run))
        yield "tasks, API", partial(get, self._api, f"/runs/{run}/tasks")
        yield "tasks, page", partial(get, self._pages, f"/runs/{run}")
        self._client.cancel_run(run)

    def _reservation(self, weeks: int) -> Ways:
        def book() -> str:
            name = new_name()
            return self._client.reserve(
                name, start="tomorrow 9:00", duration="2h", weeks=weeks
            ).name

        yield "book and cancel, client", lambda: self._client.cancel_reservation(book())
        name = book()
        yield "list, command", partial(self._command, "reservations", "list")
        yield "show, API", partial(get, self._api, f"/reservations/{name}")
        yield "show, page", partial(get, self._pages, f"/reservations/{name}")
        yield "calendar, page", partial(get, self._pages, "/calendar")
        self._client.cancel_reservation(name)

    def _environments(self, count: int) -> Ways:
        client = self._client
        for _ in range(count - len(list(client.environments()))):
            self._person.start(new_name(), cpus=0.25, memory="64M", disk="64M")
        yield "list, command", partial(self._command, "list")
        yield "list, client", lambda: list(client.environments())
        yield "list, API", partial(get, self._api, "/environments")
        yield "home, page", partial(get, self._pages, "/")
        yield "true, SSH", partial(ssh.run, self._line, "true")

        def restart() -> None:
            client.wait(client.stop("work"))
            client.wait(client.start("work"))

        def undelete() -> None:
            client.wait(client.delete("work"))
            client.wait(client.start(client.undelete("work").name))

        yield "stop and start, client", restart
        yield "delete, undelete and start, client", undelete

    def _run(self, *arguments: str, folder: Path | None = None) -> None:
        self._command("run", "--no-input", *arguments, folder=folder)

    def _last_run(self) -> str:
        return str(max(int(run.id) for run in self._client.runs()))

    def _files(self, count: int) -> Path:
        (folder := self._empty_folder() / "small").mkdir()
        for number in range(count):
            (folder / f"{number}.txt").write_text(os.urandom(2000).hex())
        return folder

    def _empty_folder(self) -> Path:
        shutil.rmtree(self._local, ignore_errors=True)
        self._local.mkdir()
        return self._local
