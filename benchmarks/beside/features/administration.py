"""The features for admins. `benchmarks.scale` has their pages in a large lab."""

from functools import partial

from benchmarks.beside.features.measuring import Feature, Features, Ways, get, new_name
from tests.support.lab.waiting import until


class Administration(Features):
    def all(self) -> list[Feature]:
        return [
            ("Lending {} containers", 2, self._lending),
            ("A lab of {} people from the directory", 100, self._people),
        ]

    def _lending(self, count: int) -> Ways:
        client = self._client

        def lend(most: int) -> None:
            client.limit_template(name, most)
            until(lambda: states() == ["running"] * most, what=states)

        def states() -> list[str]:
            return [loan.state for loan in client.loans(name) if not loan.ended_at]

        def pause_and_resume() -> None:
            lend(0)
            lend(count)

        # Together they take all CPUs, so a person's request must stop one.
        cpus = client.machines()[0].free_cpus // count
        command, name = ["sleep", "1d"], new_name()
        client.lend(name, command, cpus=cpus, memory="64M", disk="64M", rest="1s")
        lend(count)
        yield "list, command", partial(self._command, "admin", "lending", "list")
        yield "list, API", partial(get, self._api, f"/lending/templates/{name}/environments")
        yield "list, page", partial(get, self._pages, "/admin/lending")
        yield "pause and resume, client", pause_and_resume
        [member] = self._lab.people
        yield "a member's start, client", lambda: member.start(new_name(), cpus=8, disk="64M")
        client.remove_template(name)
        for environment in member.client.environments():
            member.delete(environment.name)

    def _people(self, count: int) -> Ways:
        client, lab = self._client, self._lab.lab
        # People on a roster are known to the lab, as if they had signed in.
        people = [new_name() for _ in range(count - len(client.people()))]
        for person in people:
            lab.directory_host.directory.add_person(person)
        client.add_group_members(client.create_local_group(new_name()).name, people)
        yield "synchronize, client", client.sync
        yield "list, command", partial(self._command, "admin", "people")
        yield "list, client", client.people
        yield "list, page", partial(get, self._pages, "/admin/people")
        yield "overview, page", partial(get, self._pages, "/admin")
        yield "audit log, command", partial(self._command, "admin", "audit")
        yield "audit log, page", partial(get, self._pages, "/admin/audit")
        yield "usage, command", partial(self._command, "usage")
        yield "usage, API", partial(get, self._api, "/usage.csv")
        yield "usage, page", partial(get, self._pages, "/usage")
        yield "backup, command", partial(lab.hub.operator, "backup")
