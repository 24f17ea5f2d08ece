"""The agents' routes. Each is about the calling machine, so none takes a machine's name."""

import hashlib
import time
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from fastapi.concurrency import run_in_threadpool

from backend.api.callers import CallingAgent
from backend.protocol.commands import Output, Received
from backend.protocol.messages import Enrolled, EnrolmentRequest, Hello, Renewal, Report, Welcome
from backend.services import enrolment, orders, reports, topics
from backend.services.commands import output
from backend.web.dependencies import TheLab, TheOrigin

router = APIRouter(prefix="/agent", include_in_schema=False)


@router.post("/enrol", status_code=201)
def enrol(body: EnrolmentRequest, lab: TheLab, origin: TheOrigin) -> Enrolled:
    return enrolment.enrol(lab, body, origin)


@router.post("/renew", status_code=204)
def renew(body: Renewal, agent: CallingAgent, lab: TheLab, origin: TheOrigin) -> None:
    enrolment.renew(lab, agent, body, origin)


@router.post("/hello")
def hello(body: Hello, agent: CallingAgent, lab: TheLab) -> Welcome:
    return reports.greet(lab, agent, body)


@router.post("/report", status_code=204)
def report(body: Report, agent: CallingAgent, lab: TheLab) -> None:
    reports.record(lab, agent, body)


@router.post("/output")
def take_output(body: Output, agent: CallingAgent, lab: TheLab) -> Received:
    return output.record(lab, agent, body)


@router.get("/orders")
async def wait_for_orders(
    agent: CallingAgent,
    lab: TheLab,
    wait: Annotated[float, Query(ge=0, le=60)] = 0,
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    deadline = time.monotonic() + wait
    with lab.changes.watch(topics.orders(agent.machine_id), topics.ALL_ORDERS) as watch:
        while True:
            body = (await run_in_threadpool(orders.current, lab, agent)).model_dump_json()
            # A tag of the content, unlike a counter, is still right after a restore.
            tag = f'"{hashlib.sha256(body.encode()).hexdigest()}"'
            # A proxy that compresses marks the tag as weak.
            if tag != if_none_match.removeprefix("W/"):
                return Response(body, media_type="application/json", headers={"ETag": tag})
            left = deadline - time.monotonic()
            if left <= 0 or not await watch.wait(left):
                return Response(status_code=304, headers={"ETag": tag})
