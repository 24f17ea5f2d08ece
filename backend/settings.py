"""The one settings file, read by portal, gateway and agent alike."""

import codecs
import difflib
import tomllib
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    IPvAnyAddress,
    ValidationError,
)
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict

from backend.protocol import amounts
from backend.protocol.names import ImageName, Label
from backend.protocol.quantities import GIB, parse_cpus, parse_duration, parse_size, quoted
from backend.protocol.sentences import field_name, sentence

FILE_NAME = "labyard.toml"


class SettingsError(Exception):
    pass


def _share(value: object) -> float:
    text = str(value).strip()
    if text.endswith("%"):
        try:
            percent = float(text[:-1].replace(",", "."))
        except ValueError:
            pass
        else:
            if 0 <= percent < 100:
                return percent / 100
    raise ValueError(f'must be a share from "0%" to "99%", not {quoted(value)}')


def _origin(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.path.strip("/"):
        raise ValueError(f"must be like https://lab.example.org, with no path, not {quoted(url)}")
    return f"{parts.scheme}://{parts.netloc}"


def _long_enough(length: timedelta) -> timedelta:
    if length < timedelta(seconds=5):
        raise ValueError("must be at least 5s")
    return length


Size = Annotated[int, Field(gt=0, lt=2**63), BeforeValidator(parse_size)]
CpuMillis = Annotated[int, Field(gt=0, lt=2**31), BeforeValidator(parse_cpus)]
Duration = Annotated[timedelta, BeforeValidator(parse_duration)]
Port = Annotated[int, Field(ge=1, le=65535)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class PortalSettings(Section):
    listen: str = "127.0.0.1"
    port: Port = 8000
    public_url: Annotated[str, AfterValidator(_origin)] | None = None
    offline_after: Annotated[Duration, AfterValidator(_long_enough)] = timedelta(seconds=45)
    first_local_uid: int = Field(default=90000, ge=1000, lt=2**31)

    @property
    def local_url(self) -> str:
        """How a process on the portal's own host reaches it."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.listen, self.listen)
        return f"http://{f'[{host}]' if ':' in host else host}:{self.port}"

    @property
    def url(self) -> str:
        return self.public_url or self.local_url


class GatewaySettings(Section):
    listen: str = "127.0.0.1"
    port: Port = 2222
    public_host: str | None = None
    public_port: Port | None = None


class EnvironmentSettings(Section):
    default_cpus: amounts.CpuMillis = 1000
    default_memory: amounts.Memory = GIB
    default_disk: amounts.DiskSize = 10 * GIB
    default_duration: amounts.Duration = timedelta(days=1)


class MachineSettings(Section):
    name: Label | None = None
    address: IPvAnyAddress | None = None
    cpus: CpuMillis | None = None
    memory: Size | None = None
    disk: Size | None = None
    hold_back: Annotated[float, BeforeValidator(_share)] = 0.1
    disk_overcommit: float = Field(default=2, ge=1, le=1000)
    pids: int = Field(default=4096, ge=64, le=2**22)
    stop_grace: Duration = timedelta(seconds=30)
    base_image: ImageName = "debian:stable-slim"


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="LABYARD_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    portal: PortalSettings = PortalSettings()
    gateway: GatewaySettings = GatewaySettings()
    environments: EnvironmentSettings = EnvironmentSettings()
    machine: MachineSettings = MachineSettings()

    def with_ports(self, port: int | None, ssh_port: int | None) -> "Settings":
        """Flags win over variables and the file."""
        portal = self.portal.model_copy(update={"port": port or self.portal.port})
        gateway = self.gateway.model_copy(update={"port": ssh_port or self.gateway.port})
        return self.model_copy(update={"portal": portal, "gateway": gateway})

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        # The file's values arrive as arguments, and variables win over them.
        return env_settings, init_settings


def load(path: Path | None) -> Settings:
    """Read `path`, if it is there, under variables such as LABYARD_PORTAL__PORT."""
    values = _read(path) if path and path.exists() else {}
    # Checked here because BaseSettings would take a key like _env_file as an instruction.
    problems = [_unknown((key,)) for key in values if key not in Settings.model_fields]
    if not problems:
        try:
            return Settings(**values)
        except ValidationError as error:
            problems = [
                _unknown(finding["loc"])
                if finding["type"] == "extra_forbidden"
                else sentence(field_name(finding["loc"]), finding)
                for finding in error.errors()
            ]
    source = f"{path} or a LABYARD_ variable" if values else "a LABYARD_ variable"
    raise SettingsError(f"A setting in {source} is wrong: {' '.join(problems)}")


def _read(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        is_utf16 = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        text = raw.decode("utf-16" if is_utf16 else "utf-8-sig")
        return tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n"))
    except OSError as error:
        raise SettingsError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(
            f'{path} is not valid TOML: {error}. Text needs straight quotes, as in memory = "16G".'
        ) from None


def _unknown(path: tuple[str | int, ...]) -> str:
    known = list(Settings.model_fields)
    for section, field in Settings.model_fields.items():
        known += [f"{section}.{key}" for key in type(field.default).model_fields]
    name = field_name(path)
    nearest = difflib.get_close_matches(name.lower(), known, n=1)
    return f"{name} is not a setting." + (f" Did you mean {nearest[0]}?" if nearest else "")
