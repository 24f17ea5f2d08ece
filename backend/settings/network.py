"""The section for campus networks: a CA certificate, a proxy and package mirrors."""

import re
import ssl
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

import webencodings
from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from backend.protocol.firewall import Opening
from backend.protocol.network import Network
from backend.settings.values import Section, Several, Text, is_loopback

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[\w+/=\s]+-----END CERTIFICATE-----")


def _opening(url: str) -> Opening:
    parts = urlsplit(url)
    return Opening.parse(
        f"{parts.hostname}:{parts.port or (443 if parts.scheme == 'https' else 80)}"
    )


def _check_url(url: str) -> str:
    """No message repeats the address, which may have a password."""
    try:
        host = _opening(url).host
    except ValueError:
        host = ""
    if not (host and re.fullmatch(r"https?://[!#-\[\]-~]+", url)):
        raise ValueError("must be an address such as http://host.example.edu:3128")
    if is_loopback(host):
        raise ValueError("cannot be on loopback, which environments do not reach")
    return url.rstrip("/")


_Url = Annotated[Text, AfterValidator(_check_url)]


class NetworkSettings(Section):
    """A CA, a proxy and package mirrors for all environments. See docs/campus-network.md."""

    ca_file: Path | None = None
    """A PEM file on the portal's host. Its certificates are trusted in addition to the public
    CAs."""
    proxy: _Url | None = Field(default=None, repr=False)
    """The proxy for HTTP and HTTPS."""
    no_proxy: Several = ()
    """The hosts and domains that are reached without the proxy."""
    apt_proxy: _Url | None = Field(default=None, repr=False)
    """A cache for Debian and Ubuntu packages."""
    pypi_mirror: _Url | None = Field(default=None, repr=False)
    """A simple index for Python packages."""
    conda_mirror: _Url | None = Field(default=None, repr=False)
    """The address that holds conda's channels."""
    npm_mirror: _Url | None = Field(default=None, repr=False)
    """A registry for npm."""
    huggingface_mirror: _Url | None = Field(default=None, repr=False)
    """A mirror of the Hugging Face Hub."""
    docker_mirror: _Url | None = Field(default=None, repr=False)
    """A mirror of Docker Hub, for `FROM` in a project's build."""
    _certificates: str = PrivateAttr("")

    @model_validator(mode="after")
    def _read_certificates(self) -> Self:
        """Take only the certificates, because the file may also hold a private key."""
        if not self.ca_file:
            return self
        try:
            text, _ = webencodings.decode(self.ca_file.read_bytes(), "utf-8")
            found = _CERTIFICATE.findall(text.replace("\r\n", "\n"))
            self._certificates = "".join(f"{certificate}\n" for certificate in found)
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=self._certificates)
        except (ssl.SSLError, ValueError):
            raise ValueError(
                f"has a ca_file without a valid PEM certificate: {self.ca_file}. To convert a "
                "binary one: openssl x509 -inform der -in FILE -out campus.pem"
            ) from None
        except OSError as error:
            raise ValueError(f"cannot read its ca_file {self.ca_file}: {error.strerror}") from None
        return self

    @cached_property
    def for_machines(self) -> Network:
        given = self.model_dump(exclude={"ca_file"}, exclude_none=True)
        return Network(certificates=self._certificates, **given)

    @property
    def openings(self) -> list[Opening]:
        """A proxy or a mirror may be on one of the lab's machines, behind the firewall."""
        urls = self.model_dump(exclude={"ca_file", "no_proxy"}, exclude_none=True).values()
        return list(dict.fromkeys(map(_opening, urls)))
