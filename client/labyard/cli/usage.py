"""Commands that report usage over time, and unmet demand."""

import sys
from collections.abc import Callable, Sequence
from typing import Annotated

import typer

from labyard.calls.usage import Separator
from labyard.cli.base import App, connect, examples
from labyard.cli.options import ZONE, EnvironmentName, Fields, Owner, with_fields
from labyard.cli.output import counted, exit_if_json, moment, say, show_table
from labyard.cli.shared_flags import flags
from labyard.models import DemandRow, Hours, Level, Means, UsageReport
from labyard.sizes import size

app = App("Monitoring")
for_admins = App("Overview and records")

Csv = Annotated[bool, typer.Option("--csv", help="Print CSV, for a spreadsheet.")]
Semicolons = Annotated[
    bool, typer.Option("--semicolons", help="Print CSV with semicolons and decimal commas.")
]

_PERIOD = {
    "start": "The start of the period, such as '1 March', monday or '2w ago'.",
    "end": "The end of the period. Default: now.",
    "duration": "The length of the period, such as 7d. Default: the last 30 days.",
    **ZONE,
}
_FILTERS = {
    "by": "What each line of the report shows: person, group or machine.",
    "name": "Report only on the person, group or machine with this name.",
    "group": "Report only on the people in this group.",
}
_BARS = "▁▂▃▄▅▆▇█"
_WIDTH = 60
_UNKNOWN = "?"


@app.command(
    epilog=examples("usage --duration 7d", "usage --by group --start '1 March' --csv > march.csv")
)
@with_fields(**_FILTERS, **_PERIOD)
def usage(
    fields: Fields,
    over_time: Annotated[
        bool,
        typer.Option(
            "--over-time",
            help="Show how the usage changed over time, with one line for each interval.",
        ),
    ] = False,
    as_csv: Csv = False,
    semicolons: Semicolons = False,
) -> None:
    """Show how many resources were held, and how much of them was really used.

    Members see their own usage. The managers of a group see that group's usage, and admins see
    everyone's.
    """
    client = connect()
    if separator := _separator(as_csv, semicolons):
        sheet = client.usage_csv(
            table="series" if over_time else "totals", separator=separator, **fields
        )
        sys.stdout.buffer.write(sheet)
        return
    report = client.usage(**fields)
    exit_if_json(report)
    if not report.rows:
        say(f"Nothing was leased from {report.when}.")
    else:
        say(f"From {report.when}. Each figure shows how much was used, of what was leased.")
        (_show_series if over_time else _show_totals)(report)


@app.command(epilog=examples("chart train --span day"))
def chart(
    name: EnvironmentName,
    span: Annotated[
        str, typer.Option(help="The period to show: hour, day, week or month.")
    ] = "hour",
    owner: Owner = None,
) -> None:
    """Show an environment's usage over time."""
    series = connect().environment_usage(name, span, owner=owner)
    points = series.points
    exit_if_json(series)
    lines = [
        _line("CPUs", [point.cpus for point in points], _number),
        _line("memory", [point.memory_bytes for point in points], _size),
        _line("GPUs", [point.gpus for point in points], _number),
        _line("GPU memory", [point.gpu_memory_bytes for point in points], _size),
        _line("disk", [point.disk_bytes for point in points], _size),
    ]
    if not any(lines):
        say(
            f'Environment "{name}" has no usage figures for the last {span}. They are recorded '
            "each minute while it runs."
        )
        return
    say(f"From {moment(series.start)} until now. A {_UNKNOWN} is a time without figures.")
    show_table(filter(None, lines))


@for_admins.command(epilog=examples("admin demand --duration 90d"))
@with_fields(**_PERIOD)
def demand(fields: Fields, as_csv: Csv = False, semicolons: Semicolons = False) -> None:
    """Show which requests were refused or queued for lack of hardware."""
    client = connect()
    if separator := _separator(as_csv, semicolons):
        sys.stdout.buffer.write(client.demand_csv(separator=separator, **fields))
        return
    report = client.demand(**fields)
    exit_if_json(report)
    if not report.rows:
        say(f"Nobody lacked hardware from {report.when}.")
    else:
        say(f"From {report.when}. One person's repeated requests count as one need.")
        head = ("SHORT", "ASKED FOR", "PEOPLE", "NEEDS", "REFUSALS", "WAITS", "LARGEST", "")
        show_table([head, *map(_demand_line, report.rows)])


def _separator(as_csv: bool, semicolons: bool) -> Separator | None:
    if flags.json and (as_csv or semicolons):
        raise typer.BadParameter("Ask for either JSON or CSV, not both.")
    return "semicolon" if semicolons else "comma" if as_csv else None


def _show_totals(report: UsageReport) -> None:
    def cell(hours: Hours) -> str:
        share = "" if hours.used_share is None else f" ({hours.used_share:.0%})"
        return _used_of_leased(hours, _number, share)

    shown = [*report.rows, report.total] if len(report.rows) > 1 else report.rows
    rows = [
        (row.name, *map(cell, (row.cpu_hours, row.memory_gib_hours, row.gpu_hours)))
        for row in shown
    ]
    show_table([(report.by.upper(), "CPU-HOURS", "MEMORY GIB-HOURS", "GPU-HOURS"), *rows])
    if (cpu := report.total.cpu_hours).unmeasured > cpu.leased / 200:
        say(
            f"Use was not measured for {cpu.unmeasured / cpu.leased:.0%} of what was leased. The "
            "percentages leave that part out."
        )
    if cpu.lent:
        say(f"In addition, {_number(cpu.lent)} idle CPU-hours were lent.")
    if report.by == "group":
        say("Someone in several groups counts in each, and once in the total.")


def _show_series(report: UsageReport) -> None:
    rows = [
        (
            moment(point.at),
            _used_of_leased(point.cpus, _number),
            _used_of_leased(point.memory_bytes, _size),
            _used_of_leased(point.gpus, _number),
        )
        for point in report.series
    ]
    show_table([("FROM", "CPUS", "MEMORY", "GPUS"), *rows])


def _used_of_leased(amounts: Hours | Means, show: Callable[[float], str], share: str = "") -> str:
    used = _UNKNOWN if amounts.used is None else show(amounts.used)
    parts = [f"{used} of {show(amounts.leased)}{share}"] if amounts.leased else []
    return ", ".join(parts + ([f"{show(amounts.offered)} offered"] if amounts.offered else []))


def _line(label: str, levels: Sequence[Level], show: Callable[[float], str]) -> tuple[str, ...]:
    if not (most := max(level.held or 0 for level in levels)):
        return ()
    each, bars = -(-len(levels) // _WIDTH), ""
    for first in range(0, len(levels), each):
        part = levels[first : first + each]
        if used := [level.used for level in part if level.used is not None]:
            bars += _BARS[min(int(sum(used) / len(used) / most * len(_BARS)), len(_BARS) - 1)]
        else:
            bars += _UNKNOWN if any(level.held for level in part) else " "
    peak = max((level.used for level in levels if level.used is not None), default=None)
    return label, bars, f"up to {_UNKNOWN if peak is None else show(peak)} of {show(most)}"


def _demand_line(row: DemandRow) -> tuple[object, ...]:
    largest = [counted(row.most_gpus, "GPU")] if row.most_gpus else []
    largest += [counted(row.most_cpus, "CPU"), size(row.most_memory_bytes)]
    largest += [f"{size(row.most_disk_bytes)} of disk"] if row.short == "disk" else []
    waits = f"{row.waits}, up to {_number(row.longest_wait_hours or 0)}h" if row.waits else 0
    note = f"{row.still_waiting} still waiting" if row.still_waiting else ""
    return (
        *(row.short_in_words, row.hardware, len(row.people), row.needs, row.refusals, waits),
        *(", ".join(largest), "no machine has that" if row.never_fits else note),
    )


def _number(amount: float) -> str:
    return f"{amount:,.0f}" if amount >= 100 else f"{round(amount, 2):g}"


def _size(amount: float) -> str:
    return size(int(amount))
