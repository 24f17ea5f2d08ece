"""Errors as RFC 9457 problems."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, ConfigDict
from starlette.exceptions import HTTPException

from backend.services.errors import Invalid, NotFound, Problem

_NOT_JSON = "The body must be a JSON object, sent with Content-Type: application/json."


class ProblemView(BaseModel):
    model_config = ConfigDict(extra="allow")

    title: str
    status: int
    code: str
    detail: str
    field: str | None = None


def as_problem(error: Exception) -> Problem:
    """One shape for our own refusals, the framework's, and faults."""
    if isinstance(error, Problem):
        return error
    if isinstance(error, RequestValidationError):
        findings = error.errors()
        if findings[0]["type"] == "json_invalid":
            reason = f"{findings[0]['ctx']['error']} at character {findings[0]['loc'][-1]}"
            return Invalid(f"The body is not valid JSON: {reason}.")
        if findings[0]["loc"] == ("body",):
            return Invalid(_NOT_JSON)
        return Invalid.of([{**finding, "loc": finding["loc"][1:]} for finding in findings])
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
    return Problem("The portal met a fault of its own. An admin will find it in the log.")


def json_response(problem: Problem, headers: Mapping[str, str] | None = None) -> JSONResponse:
    status = HTTPStatus(problem.status)
    body = {
        "title": status.phrase,
        "status": status,
        "code": problem.code,
        "detail": problem.detail,
    }
    if status == HTTPStatus.UNAUTHORIZED:
        headers = {"WWW-Authenticate": "Bearer"}
    if status == HTTPStatus.TOO_MANY_REQUESTS:
        headers = {"Retry-After": str(problem.facts["retry_after"])}
    return JSONResponse({**body, **problem.facts}, status, headers, "application/problem+json")
