"""Schemathesis at length, with time passing and the lab filling up between calls."""

import pytest

from tests.support.portal.fuzzing import FuzzedStage

pytestmark = [pytest.mark.portal(postgresql=False), pytest.mark.slow]


@pytest.mark.timeout(1800)
def test_schemathesis_finds_no_fault_and_no_reply_outside_the_schema(tmp_path):
    never_succeeded = set()
    with FuzzedStage(tmp_path) as stage:
        for operation in stage.operations():
            stage.take_the_machine_back()
            stage.advance(minutes=20)
            stage.settle()
            stage.stock()
            if min(stage.fuzz(operation, examples=150)) >= 300:
                never_succeeded.add(operation.label)
    # A few need a directory, someone who has left, or an environment that answers.
    assert len(never_succeeded) < 10, "\n".join(sorted(never_succeeded))
