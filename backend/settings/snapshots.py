"""`[snapshots]`: where snapshots are kept, when they are taken, and how many stay."""

import re
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from backend.settings.values import Section, Size, Text, is_loopback

_FORMS = "must be like /mnt/backup/labyard, sftp://USER@HOST/FOLDER or s3://BUCKET/FOLDER"


def _location(text: str) -> str:
    """Errors never repeat the text, since someone may have put a password in it."""
    if text.startswith("/"):
        return str(Path(text))
    try:
        parts = urlsplit(text)
        _ = parts.port
    except ValueError:
        raise ValueError(_FORMS) from None
    if parts.password is not None:
        raise ValueError("must not hold a password. Put it in [snapshots.sftp] or [snapshots.s3]")
    is_sftp = parts.scheme == "sftp" and parts.username and parts.path.strip("/")
    is_s3 = parts.scheme == "s3" and parts.netloc.lower() == parts.hostname
    if not parts.hostname or parts.query or parts.fragment or not (is_sftp or is_s3):
        raise ValueError(_FORMS)
    return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/')}"


def _endpoint(text: str) -> str:
    parts = urlsplit(text if "://" in text else f"https://{text}")
    is_plain = not parts.path.strip("/") and "@" not in parts.netloc
    if parts.scheme not in ("http", "https") or not parts.hostname or not is_plain:
        raise ValueError("must be like https://s3.example.org, with no path")
    if parts.scheme == "http" and not is_loopback(parts.hostname):
        raise ValueError("must begin with https://")
    return f"{parts.scheme}://{parts.netloc}"


def _host_key(text: str) -> str:
    """Accept a line of a .pub file, of known_hosts, or of ssh-keyscan's output."""
    if not (found := re.search(r"(?:^|\s)((?:ssh|ecdsa)-[\w@.-]+)\s+(AAAA[\w+/=]+)", text)):
        raise ValueError("must be the server's public key, like ssh-ed25519 AAAAC3Nz...")
    return f"{found[1]} {found[2]}"


def _hour(value: object) -> object:
    return value.strip().removesuffix(":00") if isinstance(value, str) else value


class SftpSettings(Section):
    host_key: Annotated[Text, AfterValidator(_host_key)]
    key_file: Path | None = None
    password: SecretStr | None = None

    @model_validator(mode="after")
    def _check_credentials(self) -> Self:
        if not self.key_file and not self.password:
            raise ValueError("needs key_file or password")
        return self


class S3Settings(Section):
    endpoint: Annotated[Text, AfterValidator(_endpoint)]
    region: Text = "us-east-1"
    access_key_id: SecretStr
    secret_access_key: SecretStr
    ca_file: Path | None = None


class SnapshotSettings(Section):
    location: Annotated[Text, AfterValidator(_location)] | None = None
    """Where snapshots are stored. The default is the folder `snapshots` in the data folder."""
    least_free: Size | None = None
    """The space that snapshots leave free on their drive. The default is 5%, up to 10G."""
    sftp: SftpSettings | None = None
    s3: S3Settings | None = None
    nightly: bool = True
    nightly_hour: Annotated[int, BeforeValidator(_hour)] = Field(default=3, ge=0, le=23)
    """The hour at which nightly snapshots are taken, in the lab's time zone."""
    daily: int = Field(default=7, ge=1, le=1000)
    weekly: int = Field(default=4, ge=0, le=1000)
    most_manual: int = Field(default=20, ge=0, le=1000)
    """The maximum number of snapshots that an owner can take and keep of one environment."""

    @model_validator(mode="after")
    def _has_credentials(self) -> Self:
        for scheme, section in (("sftp", self.sftp), ("s3", self.s3)):
            if (self.location or "").startswith(f"{scheme}:") and not section:
                raise ValueError(f"needs [snapshots.{scheme}] too, for this location")
        return self
