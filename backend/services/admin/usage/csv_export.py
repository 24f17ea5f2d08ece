"""Exports the usage and demand reports as CSV, for spreadsheets."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from backend.services.admin.usage.demand import DemandReport, DemandRow, demand
from backend.services.admin.usage.period import Period
from backend.services.admin.usage.report import UsageQuestion, usage
from backend.services.admin.usage.view import UsageReport
from backend.services.core import Actor, Lab

# Not only at a cell's beginning: a spreadsheet that expects another separator cuts cells elsewhere.
# Some take the wide forms of these signs too.
_MAY_BEGIN_A_FORMULA = re.compile(r"(?<![^\W_])(?=[-=+@\uff0d\uff1d\uff0b\uff20\u2212])")
_BYTE_ORDER_MARK = "\ufeff"  # Without it Excel does not read UTF-8.


class DemandSheet(Period):
    separator: Literal["comma", "semicolon"] = "comma"
    """With semicolons, numbers have decimal commas, as spreadsheets in most of Europe expect."""


class UsageSheet(UsageQuestion, DemandSheet):
    table: Literal["totals", "series"] = "totals"


@dataclass(frozen=True)
class CsvFile:
    file_name: str
    text: str

    @property
    def headers(self) -> dict[str, str]:
        disposition = f'attachment; filename="{self.file_name}"'
        return {"Content-Type": "text/csv; charset=utf-8", "Content-Disposition": disposition}


def of_usage(lab: Lab, actor: Actor, asked: UsageSheet) -> CsvFile:
    """Export usage without a row for the total, which would spoil a sum or a sort."""
    report = usage(lab, actor, asked)
    if asked.table == "series":
        rows = [_flat(point.model_dump()) for point in report.series]
        columns = list(rows[0])
    else:
        span = {"start": report.start, "end": report.end}
        rows = [_flat(row.model_dump()) | span for row in report.rows]
        columns = [*_flat(report.total.model_dump()), *span]
    if asked.by != "machine":
        columns = [name for name in columns if not name.endswith(("_offered", "_outside", "_lent"))]
    name = f"usage-by-{asked.by}" + ("-over-time" if asked.table == "series" else "")
    return _csv_file(name, report, asked, columns, rows)


def of_demand(lab: Lab, actor: Actor, asked: DemandSheet) -> CsvFile:
    report = demand(lab, actor, asked)
    rows = [
        row.model_dump() | {"people": len(row.people), "names": " ".join(row.people)}
        for row in report.rows
    ]
    columns = [name for name in DemandRow.model_fields if name != "short_in_words"]
    return _csv_file("demand", report, asked, [*columns, "names"], rows)


def as_text(words: str) -> str:
    """Return the text as one line, in which a spreadsheet can take nothing for a formula."""
    return _MAY_BEGIN_A_FORMULA.sub("'", "".join(c if c.isprintable() else " " for c in words))


def _csv_file(
    name: str,
    report: UsageReport | DemandReport,
    asked: DemandSheet,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, Any]],
) -> CsvFile:
    zone = ZoneInfo(report.time_zone)
    separator, point = (";", ",") if asked.separator == "semicolon" else (",", ".")
    lines = [columns, *([_cell(row[key], zone, point) for key in columns] for row in rows)]
    first, last = (time.astimezone(zone).date() for time in (report.start, report.end))
    text = "".join(f"{separator.join(cells)}\r\n" for cells in lines)
    return CsvFile(f"{name}-{first}-to-{last}.csv", _BYTE_ORDER_MARK + text)


def _cell(value: object, zone: ZoneInfo, point: str) -> str:
    """Only text is quoted, which the csv module cannot do for numbers with a decimal comma."""
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int() | float():
            return f"{value:.3f}".rstrip("0").rstrip(".").replace(".", point)
        case datetime():  # With an offset, no spreadsheet takes it for a time.
            return f"{value.astimezone(zone):%Y-%m-%d %H:%M:%S}"
    return '"{}"'.format(as_text(str(value)).replace('"', '""'))


def _flat(fields: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in fields.items():
        is_nested = isinstance(value, dict)
        flat |= {f"{name}_{key}": value[key] for key in value} if is_nested else {name: value}
    return flat
