"""What a year of samples takes on disk, and how long recording and reporting take.

python -m benchmarks.usage --machines 40 --environments 200 --people 100
"""

import argparse
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

from sqlmodel import select

from backend.protocol.cards import Card, Cards
from backend.protocol.messages import Condition, Inventory, Owner, Report, Surroundings
from backend.protocol.quantities import GIB
from backend.protocol.spec import Spec
from backend.protocol.usage import Inside, Outside, Usage
from backend.services.actors import OPERATOR
from backend.services.data_folder import DATABASE_NAME
from backend.services.lab import Lab
from backend.services.usage import holding, ledger, measuring, report, series, tally
from backend.services.usage.grains import DAY, second
from backend.settings import Settings
from backend.store import tables

_FIRST = datetime(2030, 6, 17, 13, 40, tzinfo=UTC)
_HEARTBEAT = timedelta(seconds=9)
_SPEC = Spec(cpu_millis=8000, memory_bytes=32 * GIB, disk_bytes=50 * GIB, gpus=1)
_OFFER = Inventory(
    **dict[str, Any](architecture="x86_64", cpu_vendor="amd", cpu_model="", cpu_flags=()),
    found_cpus=64,
    found_memory_bytes=512 * GIB,
    cpu_millis=64_000,
    memory_bytes=512 * GIB,
    disk_bytes=4096 * GIB,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, usual in (("machines", 40), ("environments", 200), ("people", 100)):
        parser.add_argument(f"--{name}", type=int, default=usual)
    sizes, clock = parser.parse_args(), [_FIRST]
    with tempfile.TemporaryDirectory() as folder:
        lab, file = (
            Lab.open(Path(folder), Settings(), lambda: clock[0]),
            Path(folder, DATABASE_NAME),
        )
        with closing(lab.database):
            reports = _furnish(lab, sizes.machines, sizes.environments, sizes.people)
        before = file.stat().st_size
        with closing(lab.database):
            _live_a_year(lab, reports)
        print(f"a year of samples: {(file.stat().st_size - before) / 1e6:.0f} MB")
        with closing(lab.database):
            _time_questions(lab)
            costs = []
            for _ in range(20):
                clock[0] += _HEARTBEAT
                costs += [_hear(lab, *one) for one in list(reports.items())[:100]]
            print(f"counting one agent's report: {statistics.mean(costs):.1f} ms, the mean")


def _furnish(lab: Lab, machines: int, environments: int, people: int) -> dict[str, Report]:
    """Each environment has a card. Return what each machine reports."""
    chance, reports = random.Random(0), {}
    everyone = [tables.Person(name=f"p{n}", uid=n, gid=n, created_at=_FIRST) for n in range(people)]
    with lab.database.write() as session:
        session.add_all(everyone)
        for n, person in enumerate(everyone):
            group = f"g{n // 10}"
            session.add(
                tables.Membership(person_id=person.id, name=group, folded_name=group, dn="")
            )
        for n in range(machines):
            names = [f"e{k}" for k in range(n, environments, machines)]
            cards = [
                Card(
                    uuid=x, model="A", memory_bytes=40 * GIB, use_percent=70, used_memory_bytes=GIB
                )
                for x in names
            ]
            outside = Outside(cpu_millis=300, memory_bytes=2 * GIB)
            found = Surroundings(cards=Cards(found=tuple(cards)), outside=outside)
            machine = tables.Machine(
                name=f"m{n}",
                credential_digest=f"m{n}",
                created_at=_FIRST,
                inventory=_OFFER,
                surroundings=found,
            )
            rows = [row for x in names for row in _running(x, chance.choice(everyone), machine)]
            session.add_all([machine, *rows])
            usage = Usage(cpu_millis=5000, memory_bytes=20 * GIB, disk_bytes=10 * GIB)
            starts = [row for row in rows if isinstance(row, tables.Start)]
            reports[machine.id] = Report(
                epoch=0,
                sequence=1,
                condition=Condition.READY,
                free_disk_bytes=0,
                surroundings=found,
                insides=tuple(Inside(start_id=start.id, usage=usage) for start in starts),
            )
    return reports


def _running(name: str, owner: tables.Person, machine: tables.Machine) -> Iterator[tables.Table]:
    there: dict[str, Any] = {"machine_id": machine.id, "created_at": _FIRST}
    environment = tables.Environment(
        owner_id=owner.id, name=name, spec=_SPEC, host_key="", created_at=_FIRST
    )
    disk = tables.Disk(environment_id=environment.id, size_bytes=_SPEC.disk_bytes, **there)
    lease = tables.Lease(
        machine_id=machine.id,
        person_id=owner.id,
        cpu_millis=_SPEC.cpu_millis,
        memory_bytes=_SPEC.memory_bytes,
        cards=[name],
        starts_at=_FIRST,
        guaranteed_until=_FIRST,
    )
    yield from (environment, disk, lease)
    yield tables.Start(
        environment_id=environment.id,
        lease_id=lease.id,
        disk_id=disk.id,
        owner=Owner(name=owner.name, uid=owner.uid, gid=owner.gid),
        placement="",
        ran_at=_FIRST,
        **there,
    )


def _live_a_year(lab: Lab, reports: dict[str, Report]) -> None:
    """It leaves the rows that a year of reports and passes would."""
    now = second(lab.now())
    for machine_id, said in reports.items():
        _hear(lab, machine_id, said)
        with lab.database.write() as session:
            connection, its = session.connection(), session.get_one(tables.Tally, machine_id)
            leases, year = holding.leases_on(connection, machine_id), (now - 366 * DAY, now)
            held = holding.stretches(leases, its.offer, its.card_sizes, *year)
            used = measuring.stretch(leases, its.card_sizes, said, *year)
            ledger.write(connection, lab.settings.portal.zone, machine_id, [*held, used], now)


def _hear(lab: Lab, machine_id: str, said: Report) -> float:
    """Return the milliseconds that it adds to the report's transaction."""
    with lab.database.write() as session:
        machine = session.get_one(tables.Machine, machine_id)
        return _milliseconds(partial(tally.hear, lab, session, machine, said))


def _time_questions(lab: Lab) -> None:
    with lab.database.read() as session:
        query = select(tables.Environment.name, tables.Person.name).join(tables.Person)
        name, owner = session.exec(query.limit(1)).one()
    calls: dict[str, Callable[[], object]] = {
        "an environment's week": partial(series.of_environment, lab, OPERATOR, name, "week", owner)
    }
    for fields in ({"by": "person"}, {"by": "group"}, {"by": "machine"}, {"group": "g0"}):
        asked = report.UsageQuestion.typed({"duration": "365d", **fields})
        calls[f"a year, {fields}"] = partial(report.usage, lab, OPERATOR, asked)
    for label, call in calls.items():
        print(f"{label}: {statistics.median(_milliseconds(call) for _ in range(7)):.0f} ms")


def _milliseconds(call: Callable[[], object]) -> float:
    """Of the processor, so that a busy machine gives the same figures."""
    began = time.process_time()
    call()
    return (time.process_time() - began) * 1000


if __name__ == "__main__":
    main()
