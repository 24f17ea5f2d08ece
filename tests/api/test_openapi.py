"""The API keeps to its OpenAPI document. test_fuzzing.py has a longer run."""

import pytest

from tests.support.portal.fuzzing import FuzzedStage

pytestmark = pytest.mark.portal


@pytest.fixture(scope="module")
def stage(tmp_path_factory, kind_of_database):
    with FuzzedStage(tmp_path_factory.mktemp("lab")) as stage:
        yield stage


@pytest.mark.heavy
def test_schemathesis_finds_no_fault_and_no_reply_outside_the_schema(stage):
    stage.stock()
    statuses = [stage.fuzz(operation, examples=6) for operation in stage.operations()]
    succeeded = [found for found in statuses if min(found) < 300]
    assert len(succeeded) > len(statuses) / 3


@pytest.mark.heavy
def test_every_refusal_is_described_as_a_problem(stage):
    document = stage.schema.raw_schema
    problem = {"application/problem+json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    calls = [
        call
        for path, methods in document["paths"].items()
        for call in methods.values()
        if path.startswith("/api/")
    ]
    for call in calls:
        refusals = {key: one["content"] for key, one in call["responses"].items() if key >= "4"}
        assert refusals == {"4XX": problem, "5XX": problem}
    assert len({call["operationId"] for call in calls}) == len(calls)
    required = document["components"]["schemas"]["Problem"]["required"]
    assert required == ["title", "status", "code", "detail"]


def test_a_field_has_its_own_description_or_else_the_common_one(stage):
    schemas = stage.schema.raw_schema["components"]["schemas"]

    def description(model, field):
        return schemas[model]["properties"][field]["description"]

    assert description("RunView", "cpus") == "The number of CPUs, such as 4 or 0.5."
    assert description("UsageView", "cpus") == "The number of CPUs in use."
    assert description("RunView", "size") == "All amounts, in words."  # It is inherited.
    # Two models with one name would both be named after their modules.
    assert not [name for name in schemas if "__" in name]
