"""What a year of samples takes on disk, and how long recording and reporting take.

python -m benchmarks.usage --machines 40 --environments 200 --people 100
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

from sqlmodel import select

from backend.identity import bearer
from backend.protocol.messages import Report
from backend.services.admin.usage import report, series
from backend.services.control import bootstrap
from backend.services.control.reports import record
from backend.services.core.actors import OPERATOR, Agent
from backend.services.core.data_folder import DATABASE_NAME
from backend.services.core.lab import Lab
from backend.settings import Settings
from backend.store import tables
from benchmarks import made_up
from benchmarks.deadline import deadline

_FIRST = datetime(2030, 6, 17, 13, 40, tzinfo=UTC)
_HEARTBEAT = timedelta(seconds=9)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, usual in (("machines", 40), ("environments", 200), ("people", 100)):
        parser.add_argument(f"--{name}", type=int, default=usual)
    sizes, clock = parser.parse_args(), [_FIRST]
    with tempfile.TemporaryDirectory() as folder:
        lab, file = (
            bootstrap.open_lab(Path(folder), Settings(), lambda: clock[0]),
            Path(folder, DATABASE_NAME),
        )
        with closing(lab.database):
            reports = made_up.furnish(lab, sizes.machines, sizes.environments, sizes.people)
        before = file.stat().st_size
        with closing(lab.database):
            made_up.live_a_year(lab, reports)
        print(f"a year of samples: {(file.stat().st_size - before) / 1e6:.0f} MB")
        with closing(lab.database):
            _time_questions(lab)
            costs = []
            for sequence in range(1, 21):
                clock[0] += _HEARTBEAT
                costs += [
                    _time_report(lab, *pair, sequence) for pair in list(reports.items())[:100]
                ]
            print(f"recording one agent's report: {statistics.mean(costs):.1f} ms, the mean")


def _time_report(lab: Lab, machine_id: str, sent: Report, sequence: int) -> float:
    agent = Agent(machine_id, bearer.digest(made_up.credential_of(machine_id)))
    numbered = sent.model_copy(update={"sequence": sequence})
    return _milliseconds(partial(record, lab, agent, numbered))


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
    with deadline(30 * 60):
        main()
