"""The OpenAPI document, and the page that shows it."""

from functools import cache
from importlib.resources import files
from typing import Any

from fastapi import APIRouter, FastAPI
from fastapi.responses import HTMLResponse

from backend.api.field_descriptions import describe_fields
from backend.web.problems import MEDIA_TYPE, ProblemView

_INTRODUCTION = """\
Send a token in the header `Authorization: Bearer TOKEN`. To get one, run `labyard tokens create
NAME`, or open your account page in the portal. To try calls on this page, enter it under
**Authorize**. "The caller" is the person that the token belongs to.

In replies, times are RFC 3339 in UTC, and sizes are in bytes. In requests, you can also write them
as people do, such as `"tomorrow 9:00"` and `"1.5G"`. A request with an unknown field is refused.

Errors have the format of RFC 9457. Each has a `code`, which does not change and is meant for
programs, and a `detail`, which is a sentence for people.
"""
_REFERENCE = "#/components/schemas/{model}"
_PROBLEM = {MEDIA_TYPE: {"schema": {"$ref": _REFERENCE.format(model="Problem")}}}
# Otherwise the page offers to try a body with every field in it.
_EXAMPLES = {
    "EnvironmentRequest": {"name": "train", "cpus": 2, "memory": "4G"},
    "NewCluster": {"name": "sim", "size": 2, "cpus": 1, "memory": "1G"},
    "ClusterStart": {"duration": "8h"},
    "Growth": {"count": 1},
    "Shrinking": {"count": 1},
    "NewTemplate": {"name": "render", "command": ["worker"], "cpus": 2, "most": 4},
    "NewPool": {"pool": "cm.example.org", "token": "the-pools.own.token", "image": "condor"},
    "NewStart": {"duration": "8h"},
    "Extension": {"duration": "8h"},
    "Question": {"gpus": 1, "duration": "8h"},
    "NewReservation": {"name": "paper", "cpus": 2, "start": "tomorrow 9:00", "duration": "8h"},
    "ReservationChange": {"duration": "4h"},
    "SkippedWeek": {"date": "2030-03-05"},
    "NewGroup": {"name": "ml101"},
    "NewMembers": {"people": ["ada", "bob"]},
    "NewRoster": {"roster": "Name;Username\nAda Lovelace;ada\n", "dry_run": True},
}
# What a parameter means wherever its route does not describe it.
_PARAMETERS = {
    "actor": "List only what this person did.",
    "by": "What each row of the report shows.",
    "colleague": "The colleague's user name.",
    "dataset": "The dataset's name.",
    "disk": "The disk's ID, as `GET /strays` lists it.",
    "end": "The end of the period.",
    "ended": "With true, only the runs that have ended. With false, only the others.",
    "environment": "The environment's name.",
    "everyone": "Also include other people's, if the caller may see them.",
    "group": "The group's name.",
    "image": "The image's name.",
    "key_id": "The SSH key's ID.",
    "limit": "The maximum number of items to return.",
    "machine": "The machine's name.",
    "maintenance_id": "The ID of the maintenance.",
    "name": "The name of the environment, cluster or reservation.",
    "owner": "The owner's user name, if it belongs to someone else.",
    "person": "The person's user name.",
    "port": "The port that the app listens on.",
    "preset": "The preset's name.",
    "purge": "Delete permanently, instead of moving to the trash.",
    "quota_id": "The quota's ID.",
    "reason": "The reason, which is sent to the owner if that is not the caller.",
    "secret_name": "The secret's name.",
    "snapshot": "The snapshot's name.",
    "span": "The period to show, which ends now.",
    "start": "The start of the period.",
    "table": "Whether to return the totals, or the usage over time.",
    "template": "The lending template's name.",
    "text": "List only the entries that contain this text.",
    "token_id": "The token's ID.",
    "unread": "List only the notifications that have not been read.",
    "upload": "The upload's ID.",
    "with_files": "Also delete the files that the run wrote.",
}

PROBLEMS: dict[int | str, dict[str, Any]] = {
    "4XX": {"description": "The request was refused. Nothing has changed.", "content": _PROBLEM},
    "5XX": {
        "description": (
            "The directory (LDAP) cannot be reached, or the portal had an internal error."
        ),
        "content": _PROBLEM,
    },
}

router = APIRouter(include_in_schema=False)


@router.get("/docs")
def show_docs() -> HTMLResponse:
    return HTMLResponse((files("frontend") / "static" / "api-docs.html").read_text())


def describe(app: FastAPI) -> None:
    app.description, drafted = _INTRODUCTION, app.openapi

    @cache
    def finished() -> dict[str, Any]:
        document = drafted()
        # FastAPI would list a model under application/json, which a problem never is.
        problem = ProblemView.model_json_schema(ref_template=_REFERENCE) | {"title": "Problem"}
        schemas = document["components"]["schemas"]
        schemas.update(problem.pop("$defs"), Problem=problem)
        describe_fields(schemas)
        for name, example in _EXAMPLES.items():
            schemas[name]["examples"] = [example]
        for operations in document["paths"].values():
            for operation in operations.values():
                for parameter in operation.get("parameters", ()):
                    parameter.setdefault("description", _PARAMETERS.get(parameter["name"], ""))
        return document

    vars(app)["openapi"] = finished
