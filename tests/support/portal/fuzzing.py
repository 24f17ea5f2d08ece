"""Schemathesis against the real portal, in a lab that has one of everything."""

import itertools

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tests.support.portal.api import gpu, ok
from tests.support.portal.runs import finish, submit, zipped
from tests.support.portal.snapshots import finish_snapshots
from tests.support.portal.stage import KEY, Stage

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]

# Made-up text nearly always gets no further than the first check, so these stand in for some of it.
_TIMES = ["now", "tomorrow 9:00", "2030-03-31T02:30:00+01:00", "9999-12-31T23:59:59Z", "fri"]
_SIZES = ["64M", "1.5G", "15T"]
_LENGTHS = ["1s", "2h", "365d"]
_NAMES = ["thing", "other", "queued"]
_PEOPLE = ["ada", "admin"]
LIKELY = {
    **dict.fromkeys(("name", "dataset", "image", "preset", "environment", "template"), _NAMES),
    **dict.fromkeys(("owner", "person", "colleague", "actor", "group"), _PEOPLE),
    **dict.fromkeys(("start", "end", "until"), _TIMES),
    **dict.fromkeys(("memory", "gpu_memory", "disk"), _SIZES),
    **dict.fromkeys(("duration", "longest"), _LENGTHS),
    **{"cpus": [0.1, 2, 10_000], "gpus": [0, 1, 1024], "gpu_share": [0.5], "weeks": [1, 3]},
    **{"machine": ["m1"], "time_zone": ["Pacific/Kiritimati"], "new_environment": ["new"]},
    **{"source": ["/data/new"], "reference": ["ubuntu:24.04"], "key": [KEY]},
    **{"understood": [True], "with_files": [True], "reason": ["A deadline."]},
    **{"pool": ["cm.example.org"], "token": ["the-pools.own.token"]},
    **{
        "run": ["thing", "ended", "2.0", "piped"],
        "command": [["true"]],
        "array": ["0-2"],
        "after": [["thing"]],
    },
    **{"snapshot": ["thing"], "secret_name": ["THING"], "port": [8080], "people": [["ada"]]},
    **{"roster": ["Name;Username\nAda;ada\n"], "date": ["9 May"]},
    **{"size": [1, 3], "count": [1, 2], "members": [["thing-1"]]},
    **{"password": ["long enough"], "datasets": [["thing"], []], "readers": [["ada", "@ada"]]},
}
# Fields that the schema leaves free, and without which a call is refused. By the path's last word.
_NEEDED = {
    **dict.fromkeys(("reservations", "maintenance"), ("start", "duration")),
    **{"shares": ("understood",), "override": ("reason",)},
}
_IN_CERTAIN_PATHS = {
    "/trash": {"name": ["trashed"]},
    "/setup": {"name": ["project"]},
    "/local-groups": {"group": ["thing"]},
}
_PROJECT = "https://git.example.org/thing.git"
_SMALL = {"cpus": 0.1, "memory": "64M", "disk": "64M"}


class FuzzedStage(Stage):
    def __init__(self, folder):
        super().__init__(folder, datasets={"roots": ["/data"]})
        self.machine(cpus=8, cards=[gpu("GPU-a")], vms={"accelerator": "kvm"}, takes_snapshots=True)
        self.person("ada")
        ended = submit(self.admin, name="ended", **_SMALL)["environment"]
        self._start, self._strays = self.agents[0].start_of(ended), itertools.count(1)
        finish(self.agents[0], ended, files=["/result"], archive=zipped(result="done"))
        self.schema = schemathesis.openapi.from_dict(
            self.browser().get("/openapi.json").raise_for_status().json()
        )

    def take_the_machine_back(self):
        """Enrol the machine again, since earlier calls may have retired or revoked it."""
        token = self.admin.post("/enrolments", json={"machine": "m1"}).json()["token"]
        credential = self.nobody.post("/agent/enrol", json={"token": token}).json()["credential"]
        self.agents[0].http.headers["Authorization"] = f"Bearer {credential}"
        self.agents[0].hello()
        self.admin.patch("/machines/m1", json={"drained": False}).raise_for_status()

    def stock(self):
        """Recreate what earlier calls have removed, and remove what they have put in the way."""
        for quota_id in self._ids("/quotas"):
            self.admin.delete(f"/quotas/{quota_id}").raise_for_status()
        self.admin.delete("/images/other")
        self.admin.delete("/clusters/other")
        self.settle()
        booking = {"start": "2 May", "duration": "1h", "weeks": 2}
        for path, body in (
            ("/people/ada/unblock", None),
            ("/datasets?wait=0", {"name": "thing", "source": "/data/thing"}),
            ("/images", {"name": "thing", "reference": "ubuntu:24.04"}),
            ("/presets", {"name": "thing", "gpus": 1}),
            ("/environments", {"name": "thing", "gpus": 1}),
            ("/environments/thing/start", {"queue": True}),
            ("/environments", {"name": "queued", "gpus": 1, "queue": True}),
            ("/environments/thing/shares", {"person": "ada", "understood": True}),
            ("/runs", {"name": "thing", "command": ["true"], "array": "0-1", "start": "3 May"}),
            ("/runs", {"name": "piped", "command": ["wc"], "stdin": "sent", "start": "3 May"}),
            ("/environments", {"name": "trashed", **_SMALL}),
            ("/clusters", {"name": "thing", "size": 2, **_SMALL}),
            ("/clusters", {"name": "other", "size": 1, "keep_alive": "1h", **_SMALL}),
            ("/ssh-keys", {"key": KEY}),
            ("/quotas", {"person": "ada", "gpus": 1}),
            ("/maintenance", {"machine": "m1", "start": "1 June", "duration": "1h"}),
            ("/lending/templates", {"name": "thing", "command": ["true"], "most": 1}),
            ("/reservations", {"name": "thing", **booking}),
            ("/secrets", {"name": "THING", "value": "long enough"}),
            ("/local-groups", {"name": "thing"}),
            ("/local-groups/thing/members", {"people": ["ada"]}),
            ("/environments", {"name": "project", "project": _PROJECT, **_SMALL}),
        ):
            assert self.admin.post(path, json=body).status_code < 500
        self.settle()
        self.admin.post("/environments/thing/ports", json={"port": 8080, "people": ["ada"]})
        self.admin.post("/environments/thing/snapshots", json={"name": "thing"})
        finish_snapshots(self.agents[0])
        self.admin.post("/environments/thing/snapshots/thing/shares", json={"people": ["ada"]})
        self.admin.delete("/environments/trashed")
        self.settle()
        self._in_paths = LIKELY | {
            "disk": [self._new_stray()],
            "token_id": [self.admin.post("/tokens", json={}).json().get("id", "none")],
            "key_id": self._ids("/ssh-keys"),
            "quota_id": self._ids("/quotas"),
            "maintenance_id": self._ids("/maintenance"),
        }

    def _ids(self, path):
        return [item["id"] for item in ok(self.admin.get(path))["items"]]

    def _new_stray(self):
        disk = f"{next(self._strays):032x}"
        metadata = {"environment_id": disk, "start_id": disk, "name": "stray", "host_key": "key"}
        metadata |= {"owner_name": "admin", "owner_uid": self._start["owner"]["uid"]}
        found = {"disk_id": disk, "papers": metadata | {"spec": self._start["spec"]}}
        ok(self.agents[0].report(disks=[disk], listing={"disks": [found]}))
        return disk

    def operations(self):
        """Return the operations with deletions last, and a thing's parts before the thing."""
        found = [result.ok() for result in self.schema.get_all_operations()]
        deletions = [item for item in found if item.method.upper() == "DELETE"]
        others = [item for item in found if item.method.upper() != "DELETE"]
        return others + sorted(deletions, key=lambda one: one.path, reverse=True)

    def fuzz(self, operation, examples):
        """Fuzz one operation, and return the HTTP statuses of its answers."""
        statuses = set()
        in_paths = self._in_paths.copy()
        for part, names in _IN_CERTAIN_PATHS.items():
            in_paths |= names if part in operation.path else {}
        cases = st.one_of([operation.as_strategy(generation_mode=mode) for mode in GenerationMode])

        @settings(
            max_examples=examples, suppress_health_check=list(HealthCheck), phases=[Phase.generate]
        )
        @given(cases, st.randoms(use_true_random=False))
        def call(case, random):
            statuses.add(self.try_out(_likelier(case, in_paths, random)))

        call()
        return statuses

    def try_out(self, case):
        case.query = _without_waiting(case)
        authorization = {"Authorization": self.admin.headers["Authorization"]}
        response = case.call(base_url=self.url, headers=authorization, proxies={"no_proxy": "*"})
        case.validate_response(response, checks=CHECKS)
        return response.status_code


def _likelier(case, in_paths, random):
    share = random.choice([1, 0.9, 0.5, 0])

    def mended(fields, likely, thinned=False):
        if not isinstance(fields, dict):
            return fields
        return {
            name: random.choice(likely[name]) if likely.get(name) and is_mended else value
            for name, value in fields.items()
            for is_mended in [random.random() <= share]
            if name in likely or not (thinned and is_mended and isinstance(value, str | list))
        }

    if isinstance(case.body, dict) and share:
        needed = _NEEDED.get(case.operation.path.rpartition("/")[2], ())
        case.body = dict.fromkeys(needed, "") | case.body
    case.path_parameters = mended(case.path_parameters, in_paths)
    case.query, case.body = mended(case.query, LIKELY, True), mended(case.body, LIKELY, True)
    return case


def _without_waiting(case):
    """Remove the wait from a request, unless its value is invalid and would be refused."""
    query = dict(case.query or {})
    if any(parameter.name == "wait" for parameter in case.operation.query):
        try:
            is_taken = 0 <= float(query.get("wait", 0)) <= 86400
        except (TypeError, ValueError, OverflowError):
            is_taken = not isinstance(query["wait"], str)
        if is_taken:
            query["wait"] = 0
    return query
