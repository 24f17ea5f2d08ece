"""Errors as RFC 9457 problems."""

from collections.abc import Mapping
from datetime import datetime
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from backend import logs
from backend.services.core import Invalid, NotFound, Problem
from backend.services.core.health import OUTAGES, database_down
from backend.services.scheduler.rejections import AsACluster, Smaller

MEDIA_TYPE = "application/problem+json"

_NOT_JSON = "The body must be a JSON object, sent with Content-Type: application/json."


class ProblemView(BaseModel):
    """An error, in the format of RFC 9457. Some codes come with more fields."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    title: str
    status: int
    code: str
    """A stable code for programs: `name_taken`, `no_room`, `not_found` and so on."""
    detail: str
    """A sentence for people."""
    field: str | None = None
    """The field that caused the error."""
    machines: dict[str, str] | None = None
    """For each machine, why the request does not fit there."""
    earliest_start: datetime | None = None
    smaller: Smaller | None = None
    """The most similar request that would fit."""
    shorter: str | None = None
    """A duration for which the request fits."""
    cluster: AsACluster | None = None
    """A cluster that would hold a request that is too large for any one machine."""
    most_members: int | None = None
    """How many members of the cluster would fit."""
    most_seats: int | None = None
    """How many seats of the reservation would fit."""
    skip: list[str] | None = None
    """The dates of the weeks that do not fit. Send them as `skip` to reserve the other weeks."""
    latest_end: datetime | None = None
    """The latest time to which the guarantee can be extended."""


def as_problem(error: Exception) -> Problem:
    """Convert Labyard's refusals, the framework's refusals and internal errors to one type."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, OUTAGES):
        return database_down()
    if isinstance(error, RequestValidationError):
        details = error.errors()
        if details[0]["type"] == "json_invalid":
            reason = f"{details[0]['ctx']['error']} at character {details[0]['loc'][-1]}"
            return Invalid(f"The body is not valid JSON: {reason}.")
        if details[0]["loc"] == ("body",):
            return Invalid(_NOT_JSON)
        return Invalid.of([{**detail, "loc": detail["loc"][1:]} for detail in details])
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, Problem):
            return error.__cause__
        if error.status_code == HTTPStatus.NOT_FOUND:
            return NotFound("There is nothing at this address.")
        if error.status_code == HTTPStatus.BAD_REQUEST:
            return Invalid("The body could not be read.")
        status = HTTPStatus(error.status_code)
        problem = Problem(f"{status.description}.", status.name.lower())
        problem.status = status
        return problem
    where = f"in the log, under the request {logs.request_id.get()}"
    return Problem(f"The portal had an internal error. An admin can find it {where}.")


def body_of(problem: Problem) -> dict[str, object]:
    status = HTTPStatus(problem.status)
    named = {"title": status.phrase, "status": status, "code": problem.code}
    return {**named, "detail": problem.detail, **problem.facts}


def json_response(problem: Problem, headers: Mapping[str, str] | None = None) -> JSONResponse:
    if problem.status == HTTPStatus.UNAUTHORIZED:
        headers = {"WWW-Authenticate": "Bearer"}
    if problem.status == HTTPStatus.TOO_MANY_REQUESTS:
        headers = {"Retry-After": str(problem.facts["retry_after"])}
    return JSONResponse(body_of(problem), problem.status, headers, MEDIA_TYPE)
