"""The template for execute nodes of an HTCondor pool."""

import re
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from backend.protocol.quantities import quoted
from backend.services.catalog.variables import Word
from backend.services.core import Actor, Invalid, Lab
from backend.services.workloads.lending import templates
from backend.services.workloads.lending.templates import Grace, Lending, NewTemplate, check_opening
from backend.services.workloads.lending.view import TemplateView
from backend.services.workloads.runs.request import ShortName

_SCRIPT = Path(__file__).with_name("htcondor.sh").read_text()
_SHARED_PORT = 9618
# The time that the daemons need to notify the pool after the job has exited.
_SECONDS_TO_SIGN_OFF = 5


def _with_port(typed: str) -> str:
    if not (match := re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9.-]*)(?::([0-9]+))?", typed.strip())):
        raise ValueError(f"must be like cm.example.org or 10.0.0.5:9618, not {quoted(typed)}")
    return check_opening(f"{match[1]}:{match[2] or _SHARED_PORT}")


def _normalise(text: str) -> str:
    return "\n".join(text.removeprefix("\ufeff").strip().splitlines())


def _check_token(typed: str) -> str:
    if not re.fullmatch(r"[\w-]{8,}\.[\w-]+\.[\w-]+", typed := _normalise(typed), re.ASCII):
        raise ValueError("must be one line as condor_token_create prints it")
    return typed


_Host = Annotated[
    str, Field(max_length=260, examples=["cm.example.org"]), AfterValidator(_with_port)
]


class NewPool(Lending):
    name: ShortName = "htcondor"
    pool: _Host
    """The pool's central manager, as HOST, or as HOST:PORT if its shared port is not 9618."""
    submit_hosts: list[_Host] = Field(default_factory=list, max_length=50)
    """The hosts from which jobs are submitted, other than the central manager."""
    token: Annotated[str, Field(max_length=8192, repr=False), AfterValidator(_check_token)]
    configuration: Annotated[Word, AfterValidator(_normalise)] = ""
    """Extra configuration for the nodes, which is read last."""
    grace: Grace = timedelta(seconds=8)


def put(lab: Lab, actor: Actor, request: NewPool) -> TemplateView:
    actor.must_be_admin("lend resources")
    if request.cpus and request.cpus % 1000:
        raise Invalid("cpus must be a whole number, as HTCondor requires.", field="cpus")
    if not request.image and not request.preset:
        raise Invalid("image must name an image that contains HTCondor.", field="image")
    to_vacate = max(1, int(request.grace.total_seconds()) - _SECONDS_TO_SIGN_OFF)
    variables = {"POOL": request.pool, "SECONDS_TO_VACATE": str(to_vacate)}
    own: dict[str, Any] = {
        "command": ["sh", "-c", _SCRIPT],
        "variables": variables | {"CONFIGURATION": request.configuration},
        "secrets": {"POOL_TOKEN": request.token},
        "open": [request.pool, *request.submit_hosts, *request.open],
    }
    # The fields are already validated. A second validation would convert the CPUs again.
    given = {name: value for name, value in request if name in NewTemplate.model_fields}
    return templates.put(lab, actor, NewTemplate.model_construct(**given | own))
