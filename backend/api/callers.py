"""Who is calling. The API takes tokens and never cookies, so no page can be made to call it."""

from typing import Annotated

from fastapi import Depends
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from backend.services import enrolment, tokens
from backend.services.actors import Actor, Agent
from backend.services.errors import NotSignedIn
from backend.web.dependencies import TheLab

_Bearer = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


def _secret(bearer: HTTPAuthorizationCredentials | None) -> str:
    if bearer is None:
        raise NotSignedIn("Send a token, in the header Authorization: Bearer TOKEN.")
    return bearer.credentials


def _person(lab: TheLab, bearer: _Bearer) -> Actor:
    return tokens.holder(lab, _secret(bearer))


def _agent(lab: TheLab, bearer: _Bearer) -> Agent:
    return enrolment.holder(lab, _secret(bearer))


Caller = Annotated[Actor, Depends(_person)]
CallingAgent = Annotated[Agent, Depends(_agent)]
