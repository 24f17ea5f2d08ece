"""The request for an environment with a project, and the reports of its set-up program."""

import re
from typing import Annotated, Self
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from backend.protocol.projects import WORKSPACES
from backend.services.catalog.variables import check_text
from backend.services.core import Request
from backend.services.scheduler.admission import NewEnvironment
from backend.store.tables import Plan, Stage

_GIT_ADDRESS = re.compile(
    r"(?:(?:https?|ssh|git)://[^-/\s]\S*|\w[\w.-]*@\w[\w.-]*:\S+|file:///\S+)"
)
# The address of a branch's page, as a browser shows it.
_BRANCH_PAGE = re.compile(r"(https?://[^/]+/[^/]+/[^#?]+?)(?:/-)?/tree/([^#?]+?)/?(?:\?.*)?")


def _check_address(typed: str) -> str:
    """No message repeats the address, which may have a token in it."""
    address = typed.strip().removeprefix("git clone ").strip()
    address = f"file://{address}" if address.startswith("/datasets/") else address
    if re.fullmatch(r"(\w[\w-]*\.)+[a-zA-Z]+/[^/\s]+/\S+", address):
        address = f"https://{address}"
    if not (_GIT_ADDRESS.fullmatch(address) and address.isprintable()):
        raise ValueError(
            "must be the address of a git repository, such as https://git.example.org/you/thesis. "
            "For a folder on your computer, use: labyard create NAME --project FOLDER"
        )
    if "://" in address:
        parts = urlsplit(address)
        # A token can also stand in the place of the user name.
        if parts.password or (parts.scheme.startswith("http") and len(parts.username or "") > 30):
            raise ValueError(
                "must not contain a password or a token. Store that as the secret GIT_TOKEN, and "
                "give the environment that secret"
            )
    page = _BRANCH_PAGE.fullmatch(address)
    return f"{page[1]}#{unquote(page[2])}" if page else address


def _from_text(typed: object) -> object:
    return {"url": typed} if isinstance(typed, str) else typed


_Path = Annotated[str, Field(min_length=1, max_length=2000), AfterValidator(check_text)]


class NewProject(Request):
    url: Annotated[_Path, AfterValidator(_check_address)] | None = None
    """A git address. A branch or a tag may follow it after a #."""
    folder: _Path | None = None
    """A path on the caller's computer. The caller uploads the files."""
    clones_itself: bool = False
    """The caller clones `url` over SSH, with a forwarded agent."""
    plan: Plan | None = None
    """What the client read from the project, so that the first start has the right image and size.
    """
    rebuild: bool = False
    """Do not reuse an earlier build."""

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if bool(self.url) == bool(self.folder):
            raise ValueError("must have either a url or a folder")
        return self

    @property
    def source(self) -> str:
        return self.url or self.folder or ""

    @property
    def place(self) -> str:
        """The folder in the environment. Names with a dot in front are Labyard's own there."""
        path = unquote(self.url.partition("#")[0]) if self.url else self.source
        last = re.split(r"[/\\:]", re.sub(r"(?:/?\.git)?[/\\]*$", "", path))[-1]
        name = "".join(filter(str.isprintable, last)).lstrip(".")[:60].strip()
        return f"{WORKSPACES}/{name or 'project'}"


class EnvironmentRequest(NewEnvironment):
    project: (
        Annotated[NewProject, BeforeValidator(_from_text, json_schema_input_type=NewProject | str)]
        | None
    ) = None
    """The address of a git repository, which is cloned and set up after the start."""


_Text = Annotated[str, Field(max_length=16_000), AfterValidator(check_text)]
_Texts = Annotated[tuple[_Text, ...], Field(max_length=1000)]
_Output = Annotated[
    str,
    Field(max_length=200_000),
    AfterValidator(lambda text: check_text(text.replace("\0", "\ufffd"))),
]


class Built(Request):
    """The result of a project's build. For an image, this includes the image's settings."""

    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")] | None = None
    variables: _Texts = ()
    workdir: _Text = ""
    user: _Text = ""
    entrypoint: _Texts = ()
    command: _Texts = ()


class SetupReport(Request):
    id: Annotated[str, Field(pattern=r"^\w{1,64}$")]
    """A report that is sent twice counts once."""
    output: _Output = ""
    step: _Text | None = None
    finished: Stage | None = None
    plan: Plan | None = None
    built: Built | None = None
    problem: _Output = ""
