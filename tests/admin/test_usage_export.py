"""The reports as CSV, and from the command."""

import csv
import io
import re

import pytest

from backend.services.admin.usage.csv_export import as_text
from tests.support.portal import usage_history
from tests.support.portal.api import ask, create, ok

pytestmark = pytest.mark.portal

FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1", "\t=1", "\r=1", "\uff1d1+1", "\u200b=1"]
FORMULAS += ["a;=1+1", "a,=1+1", 'a","=1+1', "a\n=1+1", "a =1+1", "==1"]


def rows(reply, delimiter=","):
    assert reply.content.startswith(b"\xef\xbb\xbf"), reply.text
    return list(csv.DictReader(io.StringIO(reply.content.decode("utf-8-sig")), delimiter=delimiter))


@pytest.mark.parametrize("text", FORMULAS)
def test_no_csv_cell_starts_a_spreadsheet_formula(text):
    for cell in re.split(r'[,;\s"]', as_text(text)):
        assert not cell.startswith(tuple("=+-@\uff1d"))


def test_the_csv_has_the_reports_figures_in_the_callers_time_zone(stage, agent, ada):
    create(ada, "x", cpus=0.5)
    ask(ada, "y", gpu_models='=x("é");A100-SXM4')
    stage.reach("0:00", "3:00")
    query = {"duration": "3h", "time_zone": "Berlin"}
    reply = ada.get("/usage.csv", params=query)
    assert reply.headers["content-type"] == "text/csv; charset=utf-8"
    assert "usage-by-person-2030-01-01-to-2030-01-01.csv" in reply.headers["content-disposition"]
    [row] = rows(reply)
    assert (row["name"], row["cpu_hours_leased"], row["cpu_hours_used"]) == ("ada", "1.5", "")
    assert (row["gpu_hours_leased"], row["start"]) == ("0", "2030-01-01 01:00:00")
    query |= {"separator": "semicolon", "table": "series", "by": "machine"}
    series = rows(stage.admin.get("/usage.csv", params=query), ";")
    assert [(point["cpus_leased"], point["cpus_offered"]) for point in series] == [
        ("0,5", "4")
    ] * 12
    [row] = rows(stage.admin.get("/demand.csv"))
    assert (row["hardware"], row["names"]) == ('\'=X("É");A100-SXM4 GPU', "ada")


def test_the_command_shows_and_exports_every_report(stage, ada, run):
    assert "Nothing was leased" in run("usage")
    assert "Nobody lacked hardware" in run("admin demand", stage.admin)
    create(ada, "train", gpus=1, cpus=2)
    stage.settle()
    assert '"train" has no usage figures' in run("chart train")
    usage_history.fill(stage, weeks=1)
    assert re.search(r"GPUs [▁-█? ]+ up to [\d.]+ of 1 ", run("chart train --span week"))
    assert re.search(r"ada [\d.]+ of 48 \(\d+%\)", run("usage --start yesterday"))
    assert "192 offered" in run("usage --by machine --duration 1d", stage.admin)
    assert "FROM CPUS MEMORY GPUS" in run("usage --over-time")
    assert run("usage --json") == ok(ada.get("/usage"))
    assert run("usage --csv") == " ".join(ada.get("/usage.csv").text.split())
    assert "GPUs any GPU of 80G" in run("admin demand", stage.admin)
    assert "short;hardware" in run("admin demand --semicolons", stage.admin)
    assert "Only an admin" in run("admin demand --csv", status=1)
    assert "span must be" in run("chart train --span year", status=1)
