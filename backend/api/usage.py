"""Routes for usage and unmet demand over time."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from backend.api.callers import Caller
from backend.services.admin.usage import csv_export, demand, report, series
from backend.services.admin.usage.period import Period
from backend.services.admin.usage.view import UsageReport

router = APIRouter(tags=["usage"])

_AS_CSV: dict[str, Any] = {
    "response_class": Response,
    "responses": {200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
}


@router.get("/environments/{name}/usage")
def show_environment_usage(
    name: str, caller: Caller, span: series.ChartSpan = "hour", owner: str | None = None
) -> series.EnvironmentSeries:
    """Returns an environment's usage over time."""
    return caller.call(series.of_environment, name, span, owner)


@router.get("/usage")
def report_usage(asked: Annotated[report.UsageQuestion, Query()], caller: Caller) -> UsageReport:
    """Reports how many resources were held in a period, and how much of them was used.

    Members see their own usage. The managers of a group see that group's usage, and admins see
    everyone's.
    """
    return caller.call(report.usage, asked)


@router.get("/usage.csv", **_AS_CSV)
def export_usage(asked: Annotated[csv_export.UsageSheet, Query()], caller: Caller) -> Response:
    """Returns the usage report as CSV, for a spreadsheet."""
    sheet = caller.call(csv_export.of_usage, asked)
    return Response(sheet.text, headers=sheet.headers)


@router.get("/demand")
def report_demand(asked: Annotated[Period, Query()], caller: Caller) -> demand.DemandReport:
    """Reports which requests were refused or had to wait for lack of hardware. For admins."""
    return caller.call(demand.demand, asked)


@router.get("/demand.csv", **_AS_CSV)
def export_demand(asked: Annotated[csv_export.DemandSheet, Query()], caller: Caller) -> Response:
    """Returns the demand report as CSV, for a spreadsheet."""
    sheet = caller.call(csv_export.of_demand, asked)
    return Response(sheet.text, headers=sheet.headers)
