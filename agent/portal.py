"""The agent's calls to the portal. It only ever dials out."""

import ipaddress
import socket
import ssl
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from backend.protocol.commands import Output, Received
from backend.protocol.messages import Enrolled, EnrolmentRequest, Hello, Orders, Report, Welcome

_LONG_POLL_SECONDS = 25

M = TypeVar("M", bound=BaseModel)


class PortalError(Exception):
    def __init__(self, sentence: str, code: str = "") -> None:
        super().__init__(sentence)
        self.code = code


class Portal:
    def __init__(self, url: str, credential: str = "") -> None:
        self._url = url
        self._http = httpx.Client(
            base_url=f"{url}/api/v1/agent",
            headers={"Authorization": f"Bearer {credential}"} if credential else {},
            timeout=httpx.Timeout(_LONG_POLL_SECONDS + 15, connect=5),
            # The machine's own authorities, which hold the lab's. No proxy meant for the internet.
            verify=ssl.create_default_context(),
            trust_env=False,
        )

    def enrol(self, token: str, machine_id: str | None) -> Enrolled:
        request = EnrolmentRequest(token=token, machine_id=machine_id)
        return _read(Enrolled, self._post("/enrol", request))

    def hello(self, hello: Hello) -> Welcome:
        return _read(Welcome, self._post("/hello", hello))

    def orders(self, known: str) -> tuple[str, Orders | None]:
        """Wait for orders other than those with the tag `known`. None if there were none yet."""
        request = self._http.build_request(
            "GET", "/orders", params={"wait": _LONG_POLL_SECONDS}, headers={"If-None-Match": known}
        )
        response = self._send(request)
        if response.status_code == httpx.codes.NOT_MODIFIED:
            return known, None
        return response.headers.get("ETag", ""), _read(Orders, response)

    def report(self, report: Report) -> None:
        self._post("/report", report)

    def output(self, output: Output) -> Received:
        return _read(Received, self._post("/output", output))

    def own_address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        """This machine's address on the way to the portal. Sends nothing."""
        try:
            found = socket.getaddrinfo(self._http.base_url.host, 9, type=socket.SOCK_DGRAM)
            family, kind, _, _, address = min(found, key=lambda row: row[0] != socket.AF_INET)
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return ipaddress.ip_address(probe.getsockname()[0])
        except OSError as error:
            raise PortalError(f"There is no way to the portal at {self._url}: {error}") from error

    def _post(self, path: str, message: BaseModel) -> httpx.Response:
        return self._send(
            self._http.build_request("POST", path, json=message.model_dump(mode="json"))
        )

    def _send(self, request: httpx.Request) -> httpx.Response:
        try:
            response = self._http.send(request)
        except httpx.HTTPError as error:
            raise PortalError(f"The portal at {self._url} does not answer: {error}") from error
        if response.is_success or response.status_code == httpx.codes.NOT_MODIFIED:
            return response
        try:
            problem = response.json()
            raise PortalError(f"The portal refused: {problem['detail']}", problem["code"])
        except (ValueError, KeyError, TypeError):
            raise PortalError(
                f"{self._url} answered {response.status_code}, and not as a portal does."
            ) from None


def _read(kind: type[M], response: httpx.Response) -> M:
    try:
        return kind.model_validate_json(response.content)
    except ValidationError as error:
        # Not the error's own text, which would quote host keys.
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise PortalError(f"The portal's answer is not understood ({where}).") from None
