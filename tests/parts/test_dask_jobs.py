"""What a Dask job makes of the portal's word on its member."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import pytest

from labyard.dask.job import Job

WORKERS = {"tcp://10.0.0.2:1": {"host": "10.0.0.2"}}


def member(state, stops_in=None):
    stops_at = stops_in and datetime.now(UTC) + timedelta(seconds=stops_in)
    return SimpleNamespace(state=state, stops_at=stops_at, address="10.0.0.2")


@pytest.mark.parametrize(
    ("before", "hands_over"),
    [(("starting",), True), (("running",), True), (("starting", 90), False), (("waiting",), False)],
)
def test_a_job_hands_over_unless_it_knew_its_end_from_the_start(before, hands_over):
    """The notice may come before any round has seen its workers."""
    job = Job("1", SimpleNamespace(processes=1), member("waiting"))
    job.sees(member(*before), {})
    job.sees(member("running", 60), WORKERS)
    assert job.is_about_to_be_displaced is hands_over
