"""The agent's calls to the portal. It only ever dials out."""

import ipaddress
import socket
import ssl
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from backend.protocol.commands import Input, InputWanted, Output, Received
from backend.protocol.messages import (
    POLL_SECONDS,
    Enrolled,
    EnrolmentRequest,
    Hello,
    Orders,
    Renewal,
    Report,
    Welcome,
)

# A portal that hangs is left before the machine counts as offline.
_SECONDS_TO_ANSWER, _SECONDS_TO_CONNECT = 20, 5

M = TypeVar("M", bound=BaseModel)


class PortalError(Exception):
    def __init__(self, sentence: str, code: str = "") -> None:
        super().__init__(sentence)
        self.code = code


class Portal:
    """Any of the lab's portals. It stays with one for as long as that answers."""

    def __init__(
        self,
        urls: Sequence[str],
        credentials: Callable[[], Sequence[str]] = tuple,
        ca_file: Path | None = None,
    ) -> None:
        """`credentials` is asked again when one is refused, so a renewal needs no restart."""
        self._urls, self._credentials = list(dict.fromkeys(urls)), credentials
        self._url, self._credential = urls[0], next(iter(credentials()), "")
        try:
            # Else the machine's own authorities, which may hold the lab's.
            trusted = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            raise PortalError(f"ca_file {ca_file} cannot be used: {error.strerror}.") from None
        # No proxy that is meant for the internet.
        self._http = httpx.Client(verify=trusted, trust_env=False)

    def close(self) -> None:
        self._http.close()

    def enrol(self, token: str, earlier: Enrolled | None) -> Enrolled:
        ids = earlier.model_dump(include={"machine_id", "lab_id"}) if earlier else {}
        request = EnrolmentRequest(token=token, **ids)
        return _read(Enrolled, self._post("/enrol", request))

    def renew(self, credential: str) -> None:
        self._post("/renew", Renewal(credential=credential))

    def hello(self, hello: Hello) -> Welcome:
        return _read(Welcome, self._post("/hello", hello))

    def orders(self, known: str, seconds: float = POLL_SECONDS) -> tuple[str, Orders | None]:
        """Wait for orders other than those with the tag `known`. None if there were none yet."""
        path = f"/orders?wait={seconds}"
        response = self._call("GET", path, None, {"If-None-Match": known}, seconds)
        if response.status_code == httpx.codes.NOT_MODIFIED:
            return known, None
        return response.headers.get("ETag", ""), _read(Orders, response)

    def lab_and_clock(self) -> tuple[str, float]:
        """Its lab's id, and by how many seconds this machine's clock is ahead of its own."""
        response = self._call("GET", "/orders", None, {}, 0)
        stamp, now = response.headers.get("Date"), datetime.now(UTC)
        ahead = (now - parsedate_to_datetime(stamp)).total_seconds() if stamp else 0
        return _read(Orders, response).lab_id, ahead

    def report(self, report: Report) -> None:
        self._post("/report", report)

    def output(self, output: Output) -> Received:
        return _read(Received, self._post("/output", output))

    def input(self, start_id: str, offset: int) -> Input:
        return _read(Input, self._post("/input", InputWanted(start_id=start_id, offset=offset)))

    def own_address(self) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
        """This machine's address on the way to the portal. Sends nothing."""
        try:
            found = socket.getaddrinfo(httpx.URL(self._url).host, 9, type=socket.SOCK_DGRAM)
            family, kind, _, _, address = min(found, key=lambda row: row[0] != socket.AF_INET)
            with socket.socket(family, kind) as probe:
                probe.connect(address)
                return ipaddress.ip_address(probe.getsockname()[0])
        except OSError as error:
            self._turn_from(url := self._url)
            raise PortalError(f"There is no way to the portal at {url}: {error}") from error

    def _post(self, path: str, message: BaseModel) -> httpx.Response:
        return self._call("POST", path, message.model_dump(mode="json"), {}, 0)

    def _call(
        self, method: str, path: str, body: object, headers: dict[str, str], wait: float
    ) -> httpx.Response:
        timeout = httpx.Timeout(wait + _SECONDS_TO_ANSWER, connect=_SECONDS_TO_CONNECT)
        tried: set[tuple[str, str]] = set()
        complaints = []
        while (attempt := (self._url, self._credential)) not in tried:
            tried.add(attempt)
            url, credential = attempt
            sent = headers | ({"Authorization": f"Bearer {credential}"} if credential else {})
            try:
                response = self._http.request(
                    method, f"{url}/api/v1/agent{path}", json=body, headers=sent, timeout=timeout
                )
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                complaints.append(_unreached(url, error))
                self._turn_from(url)
                continue
            if response.is_success or response.status_code == httpx.codes.NOT_MODIFIED:
                return response
            complaints.append(refusal := _refusal(url, response))
            if response.status_code == httpx.codes.UNAUTHORIZED and credential:
                others = (one for one in self._credentials() if (url, one) not in tried)
                self._credential = next(others, credential)
            # A proxy without its portal, or a portal without its database. Another may do better.
            elif response.is_server_error or not refusal.code:
                self._turn_from(url)
            else:
                raise refusal
        raise PortalError(" ".join(sorted(set(map(str, complaints)))), complaints[-1].code)

    def _turn_from(self, url: str) -> None:
        """Another thread may have done so already."""
        if self._url == url:
            self._url = self._urls[(self._urls.index(url) + 1) % len(self._urls)]


def _unreached(url: str, error: Exception) -> PortalError:
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return PortalError(
            f"The certificate of {url} is not trusted: {error}. If the lab has an authority of its "
            "own, name its file as [machine] ca_file."
        )
    return PortalError(f"The portal at {url} does not answer: {error}")


def _refusal(url: str, response: httpx.Response) -> PortalError:
    try:
        problem = response.json()
        return PortalError(f"The portal refused: {problem['detail']}", problem["code"])
    except (ValueError, KeyError, TypeError):
        return PortalError(f"{url} answered {response.status_code}, and not as a portal does.")


def _read(kind: type[M], response: httpx.Response) -> M:
    try:
        return kind.model_validate_json(response.content)
    except ValidationError as error:
        # Not the error's own text, which would quote host keys.
        where = ".".join(map(str, error.errors()[0]["loc"]))
        raise PortalError(f"The portal's answer is not understood ({where}).") from None
