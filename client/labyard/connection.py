"""Sends HTTP requests to a portal, and turns its responses into values or errors."""

import base64
import ipaddress
import json
import os
import ssl
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx

from labyard.errors import LabyardError, NoTicket, NotSignedIn, Refused, Unreachable

_RETRY_DELAYS = (0.2, 1, 2, 4)
_RATE_LIMIT_ATTEMPTS = 3
# The portal gives a file server less time than this, and then says what is wrong.
_SECONDS_FOR_FILES = 200
# When a share begins or ends, the machine writes a new credential within a minute.
_SECONDS_FOR_A_NEW_CREDENTIAL = 60


def portal_url(typed: str) -> str:
    """Return the portal's base URL from a host name, or from the URL of any of its pages."""
    typed = typed.strip()
    try:
        url = httpx.URL(typed if "://" in typed else f"https://{typed}")
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise LabyardError(
            f"The lab's address must be like https://lab.example.org, not {typed!r}."
        )
    scheme = "http" if "://" not in typed and _is_loopback(url.host) else url.scheme
    return f"{scheme}://{url.netloc.decode()}"


class Connection:
    def __init__(self, url: str, token: str | Path, timeout: float) -> None:
        """A token in a file is read for each request, since it may change at any time."""
        self._token_file = token if isinstance(token, Path) else None
        self._url, self._timeout = url, timeout
        host = httpx.URL(url).host
        self._http = httpx.Client(
            base_url=f"{url}/api/v1",
            headers=_authorization(token),
            timeout=timeout,
            verify=_ssl_context()
            if url.startswith("https:")
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            # Requests to this computer must not go through an internet proxy.
            trust_env=not _is_loopback(host),
        )

    def call(
        self, method: str, path: str, body: Mapping[str, Any] | None = None, **query: object
    ) -> Any:
        """Send a request. Values of None are left out."""
        return self._read(
            self._send(method, path, json=body and _given(body), params=_given(query))
        )

    def patch(self, path: str, body: Mapping[str, Any]) -> Any:
        """Send a PATCH request, in which None is sent as null."""
        return self._read(
            self._send("PATCH", path, json={name: _plain(value) for name, value in body.items()})
        )

    def put(self, path: str, data: bytes) -> None:
        """Send bytes, and retry if no response comes."""
        self._retrying("PUT", path, content=data, timeout=self._timeout + _SECONDS_FOR_FILES)

    def create(self, path: str, body: Mapping[str, Any], key: str | None, **query: object) -> Any:
        """Send a POST request, and retry if no response comes. The key prevents duplicates."""
        key = str(uuid.uuid4()) if key is None else key
        if not (key.isascii() and key.isprintable() and key.strip()):
            raise LabyardError("An idempotency key must be printable ASCII, such as a UUID.")
        # Python cannot have an argument named `from`.
        fields = {"from" if name == "from_" else name: value for name, value in body.items()}
        headers = {"Idempotency-Key": key.strip()}
        return self._retrying(
            "POST", path, json=_given(fields), params=_given(query), headers=headers
        )

    def changed(
        self, path: str, tag: str | None, seconds: float, **query: object
    ) -> tuple[Any, str | None]:
        """Wait until the ETag is not `tag`. Return the body, or None on a timeout, and the ETag."""
        response = self._send(
            "GET",
            path,
            params=_given({**query, "wait": round(seconds, 3) if tag else None}),
            headers={"If-None-Match": tag} if tag else {},
            timeout=self._timeout + seconds,
        )
        if response.status_code == httpx.codes.NOT_MODIFIED:
            return None, tag
        return self._read(response), response.headers.get("etag")

    def csv(self, path: str, **query: object) -> bytes:
        response = self._send("GET", path, params=_given(query))
        if not response.headers.get("content-type", "").startswith("text/csv"):
            self._read(response)
            raise Unreachable(f"{self._url} did not answer with CSV.")
        return response.content

    def stream(self, path: str, last_id: str, **query: object) -> Iterator[tuple[str, Any, str]]:
        """Yield server-sent events, each as its kind, its data and the latest id."""
        headers = {"Last-Event-ID": last_id} if last_id else {}
        # The portal sends a keep-alive every few seconds.
        parts: dict[str, Any] = {"params": _given(query), "timeout": self._timeout + 10}
        try:
            self._reread_token()
            with self._http.stream("GET", path, headers=headers, **parts) as response:
                if not response.headers.get("content-type", "").startswith("text/event-stream"):
                    response.read()
                    self._read(response)
                    raise Unreachable(f"{self._url} did not answer with a stream of events.")
                event: dict[str, str] = {}
                for line in response.iter_lines():
                    name, _, value = line.partition(":")
                    event[name] = value.removeprefix(" ")
                    if not line:
                        last_id = event.get("id", last_id)
                        if "data" in event:
                            yield event.get("event", ""), json.loads(event["data"]), last_id
                        event = {}
        except httpx.HTTPError as error:
            raise self._unreachable(error) from error

    @contextmanager
    def transfer(
        self,
        method: str,
        path: str,
        /,
        headers: Mapping[str, str] | None = None,
        content: Callable[[], Iterator[bytes]] | None = None,
        **query: object,
    ) -> Iterator[httpx.Response]:
        """Yield a successful response whose body is not read yet. Names need not be UTF-8."""
        url = f"{path}?{urlencode(_given(query), errors='surrogateescape')}"
        # A proxy that compresses would drop the length, and change what a range means.
        headers = {"Accept-Encoding": "identity", **(headers or {})}
        parts: dict[str, Any] = {"headers": headers, "timeout": self._timeout + _SECONDS_FOR_FILES}
        try:
            for attempts_left in reversed(range(_RATE_LIMIT_ATTEMPTS)):
                self._reread_token()
                body = content() if content else None
                with self._http.stream(method, url, content=body, **parts) as response:
                    if response.is_success:
                        yield response
                        return
                    response.read()
                if not (attempts_left and self._has_waited_for_rate_limit(response)):
                    self._read(response)
        except httpx.HTTPError as error:
            raise self._unreachable(error) from error

    def json_of(self, response: httpx.Response) -> Any:
        response.read()
        return self._read(response)

    def takes_tickets(self) -> bool:
        headers = self._send("GET", "/me", headers={"Authorization": ""}).headers
        return "negotiate" in headers.get("www-authenticate", "").lower()

    def post_with_ticket(self, path: str, body: dict[str, Any]) -> Any:
        headers = {"Authorization": _negotiate(httpx.URL(self._url).host)}
        return self._read(self._send("POST", path, json=_given(body), headers=headers))

    def close(self) -> None:
        self._http.close()

    def _retrying(self, method: str, path: str, **parts: Any) -> Any:
        for pause in _RETRY_DELAYS:
            try:
                return self._read(self._send(method, path, **parts))
            except Unreachable:
                time.sleep(pause)
        return self._read(self._send(method, path, **parts))

    def _send(self, method: str, path: str, **parts: Any) -> httpx.Response:
        try:
            for _ in range(_RATE_LIMIT_ATTEMPTS):
                response = self._request(method, path, **parts)
                if not self._has_waited_for_rate_limit(response):
                    break
            return response
        except httpx.HTTPError as error:
            raise self._unreachable(error) from error
        except UnicodeError:
            raise LabyardError("A value is not valid Unicode text.") from None

    def _has_waited_for_rate_limit(self, response: httpx.Response) -> bool:
        if response.status_code != 429 or '"too_many_requests"' not in response.text:
            return False
        time.sleep(min(float(response.headers.get("retry-after", 1)), self._timeout))
        return True

    def _request(self, method: str, path: str, **parts: Any) -> httpx.Response:
        deadline = time.monotonic() + _SECONDS_FOR_A_NEW_CREDENTIAL
        while True:
            self._reread_token()
            response = self._http.request(method, path, **parts)
            has_changed = response.status_code == 401 and '"credential_changed"' in response.text
            if not (self._token_file and has_changed and time.monotonic() < deadline):
                return response
            time.sleep(0.5)

    def _reread_token(self) -> None:
        if self._token_file:
            self._http.headers.update(_authorization(self._token_file))

    def _unreachable(self, error: httpx.HTTPError) -> Unreachable:
        return Unreachable(f"The portal at {self._url} does not answer: {error}")

    def _read(self, response: httpx.Response) -> Any:
        if response.status_code == httpx.codes.NO_CONTENT:
            return None
        try:
            if response.is_success:
                return response.json()
            raise Refused(response.json())
        except (ValueError, KeyError, TypeError):
            moved = response.headers.get("location")
            what = f"redirects to {moved}" if moved else f"answered {response.status_code}"
            raise Unreachable(f"{self._url} {what}. Is it a Labyard portal?") from None


def _authorization(token: str | Path) -> dict[str, str]:
    if isinstance(token, Path):
        try:
            token = token.read_text(errors="replace").strip()
        except OSError as error:
            raise NotSignedIn(
                f"The token in {token}, which LABYARD_TOKEN_FILE names, cannot be read: "
                f"{error.strerror}."
            ) from None
    if not (token.isascii() and token.isprintable()):
        raise LabyardError("The token contains invalid characters. Copy it again.")
    return {"Authorization": f"Bearer {token}"} if token else {}


def _given(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _plain(value) for name, value in values.items() if value is not None}


def _plain(value: object) -> object:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():.0f}s"
    if isinstance(value, Sequence) and not isinstance(value, str):
        return list(value)
    return value.isoformat() if isinstance(value, datetime) else value


def _ssl_context() -> ssl.SSLContext:
    """Trust the public authorities and this computer's own, and those in LABYARD_CA_FILE."""
    context = httpx.create_ssl_context()
    context.load_default_certs()
    if file := os.environ.get("LABYARD_CA_FILE"):
        try:
            context.load_verify_locations(Path(file).expanduser())
        except OSError as error:
            raise LabyardError(
                f"LABYARD_CA_FILE is {file}, which is not a readable PEM file: {error.strerror}."
            ) from None
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _negotiate(host: str) -> str:
    """Return an Authorization header for `host`, from the user's Kerberos ticket."""
    try:
        import gssapi
    except ImportError:
        raise NoTicket(
            "Kerberos needs the library gssapi: sudo apt install gcc python3-dev libkrb5-dev && "
            f"{sys.executable} -m pip install gssapi"
        ) from None
    try:
        context = gssapi.SecurityContext(
            name=gssapi.Name(f"HTTP@{host}", gssapi.NameType.hostbased_service),
            mech=gssapi.OID.from_int_seq("1.3.6.1.5.5.2"),  # SPNEGO
            usage="initiate",
        )
        token = context.step()
    except gssapi.raw.misc.GSSError as error:
        reason = str(error).rpartition("): ")[2]
        if "SPNEGO cannot find mechanisms" in reason:  # The library's words for an empty cache.
            reason = "get one with kinit."
        raise NoTicket(f"There is no Kerberos ticket for this lab: {reason}") from None
    return f"Negotiate {base64.b64encode(token or b'').decode()}"
