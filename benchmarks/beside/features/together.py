"""The features that involve several environments or several people."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.beside import ssh
from benchmarks.beside.bench import Person
from benchmarks.beside.features.measuring import Feature, Features, Ways, get, new_name


class Together(Features):
    def all(self) -> list[Feature]:
        return [
            ("A cluster of {} members", 2, self._cluster),
            ("A roster and a reservation for {} students", 30, self._roster),
            ("A class in which {} people take their seats", 3, self._seats),
        ]

    def _cluster(self, size: int) -> Ways:
        client, names = self._client, []

        def create() -> None:
            names.append(name := new_name())
            cluster = client.create_cluster(name, size, cpus=0.25, memory="64M", disk="64M")
            client.wait_for_cluster(cluster)

        def restart() -> None:
            client.wait_for_cluster(client.stop_cluster(name))
            client.wait_for_cluster(client.start_cluster(name))

        yield "create, client", create
        name = names[0]
        yield "show, command", partial(self._command, "cluster", "show", name)
        yield "show, API", partial(get, self._api, f"/clusters/{name}")
        yield "show, page", partial(get, self._pages, f"/clusters/{name}")
        line = ssh.line(self._person.key, f"{self._person.name}+{name}-0@127.0.0.1", 2222)
        yield "to the last member, SSH", partial(ssh.run, line, f"ssh {name}-{size - 1} true")
        yield "stop and start, client", restart
        yield "delete, command", lambda: self._command("cluster", "delete", "-y", names.pop())

    def _roster(self, count: int) -> Ways:
        client, students = self._client, [new_name() for _ in range(count)]
        for student in students:
            self._lab.lab.directory_host.directory.add_person(student)
        roster = self._lab.lab.sandbox.folder / "roster.csv"
        roster.write_text("\n".join(["Username", *students]))

        def new_group() -> str:
            return client.create_local_group(new_name()).name

        def book() -> None:
            flags = ["--group", group, "--seats", count, "--cpus", 0.25, "--memory", "64M"]
            when = ["--start", "tomorrow 9:00", "--end", "11:00", "--weeks", 10]
            self._command("reserve", name := new_name(), *flags, *when, "--disk", "64M")
            client.cancel_reservation(name)

        yield "import, client", lambda: client.import_roster(new_group(), roster.read_text())
        yield (
            "import, command",
            lambda: self._command("groups", "import", "-y", new_group(), roster),
        )
        client.import_roster(group := new_group(), roster.read_text())
        yield "show, API", partial(get, self._api, f"/local-groups/{group}")
        yield "show, page", partial(get, self._pages, f"/groups/{group}")
        yield "book 10 weeks and cancel, command", book

    def _seats(self, count: int) -> Ways:
        client, people = self._client, self._lab.people[:count]
        self._person.start(prepared := new_name(), cpus=0.25, memory="64M", disk="64M")
        self._command("snapshots", "create", prepared, "week1")
        client.create_local_group(name := new_name())
        client.add_group_members(name, [person.name for person in people[1:]])
        flags = ["--group", name, "--seats", count, "--from", f"{prepared}@week1"]
        when = ["--start", "now", "--duration", "1h"]
        self._command("reserve", name, *flags, *when, "--cpus", 0.25, "--memory", "64M")

        def take_seat(person: Person) -> None:
            person.client.wait(person.client.take_seat(name), timeout=300)
            person.delete(name)

        with ThreadPoolExecutor(count) as pool:
            yield "all at once, and delete, client", lambda: list(pool.map(take_seat, people))
        yield "the teacher's page", partial(get, self._pages, f"/reservations/{name}")
        client.cancel_reservation(name)
