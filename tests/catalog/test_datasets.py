import pytest

from tests.support.portal.stage import submit

pytestmark = pytest.mark.portal

ROOTS = ["/data", "NFS1", "nfs2:/export/"]


@pytest.fixture
def stage(directory, portal):
    for name in ("ada", "bob", "grace"):
        directory.add_person(name)
    directory.add_group("inner", "ada")
    directory.add_group("Vision", "@inner")
    directory.set_members("inner", "ada", "@Vision")
    directory.add_group("leads", "grace")
    return portal(managers={"vision": "leads"}, sections={"datasets": {"roots": ROOTS}})


@pytest.fixture
def ada(stage, agent):
    return stage.signed_in("ada")


def add(stage, name="d", source="/data/d", **fields):
    return stage.admin.post("/datasets?wait=0", json={"name": name, "source": source, **fields})


def mounts(agent, name="x"):
    return {dataset["name"]: dataset["writable"] for dataset in agent.start_of(name)["datasets"]}


def check(agent, **problems):
    sources = {source["location"]: source["id"] for source in agent.orders()["sources"]}
    checks = [
        {"location": f"/data/{name}", "source_id": sources[f"/data/{name}"], "problem": problem}
        for name, problem in problems.items()
    ]
    agent.report(surroundings={"checks": checks})


def test_an_environment_gets_what_its_owner_may_read_or_what_it_names(stage, agent, ada):
    add(stage, "all")
    add(stage, "team", readers=["@VISION"])
    add(stage, "hers", readers=[], writers=[" Ada@lab.test"])
    add(stage, "his", readers=["bob"])
    for name, named in (("x", None), ("one", ["Team"]), ("none", [])):
        ada.post("/environments", json={"name": name, "datasets": named}).raise_for_status()
    assert mounts(agent) == {"all": False, "hers": True, "team": False}
    assert (mounts(agent, "one"), mounts(agent, "none")) == ({"team": False}, {})

    refusals = [
        ada.post("/environments", json={"name": "y", "datasets": [n]}) for n in ("his", "abs")
    ]
    assert {refusal.status_code for refusal in refusals} == {422}
    assert refusals[0].text.replace("his", "abs") == refusals[1].text
    seen = ada.get("/datasets").json()["items"]
    assert [(entry["name"], entry["source"]) for entry in seen] == [
        ("all", None),
        ("hers", None),
        ("team", None),
    ]
    stage.admin.post("/environments", json={"name": "boss"})
    assert mounts(agent, "boss") == {"all": False}


def test_dataset_access_ends_with_its_group_and_passes_to_no_namesake(directory, stage, agent, ada):
    add(stage, "team", readers=["@vision"])
    add(stage, "hers", readers=["ada"])
    ada.post("/environments", json={"name": "x"})
    directory.set_members("inner")
    stage.sync()
    assert mounts(agent) == {"hers": False}
    directory.remove("ada")
    directory.add_person("ada")
    assert stage.signed_in("ada").get("/datasets").json()["items"] == []
    assert stage.person("vision").get("/datasets").json()["items"] == []


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        (" /data//a b/./c/ ", "/data/a b/c"),
        ("/data", "/data"),
        ("Nfs1:/Any/", "nfs1:/Any"),
        ("nfs://nfs2/export/x", "nfs2:/export/x"),
    ],
)
def test_a_dataset_source_is_normalized(stage, typed, kept):
    assert add(stage, source=typed).json()["source"] == kept


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        *[
            ({"source": folder}, "source")
            for folder in ("/etc", "/database", "/data/../etc", "data", "")
        ],
        *[
            ({"source": export}, "source")
            for export in ("nfs2:/exports", "nfs3:/x", "nfs1", "-o:/x")
        ],
        ({"source": "/data/a\nb"}, "source"),
        *[({"name": bad_name}, "name") for bad_name in ("..", "a/b", "", "x" * 65)],
        ({"source": "nfs1:/x", "nfs_options": "sec=krb5,suid"}, "nfs_options"),
        ({"source": "nfs1:/x", "nfs_options": ["addr=10.0.0.1"]}, "nfs_options"),
        ({"source": "nfs1:/x", "nfs_options": ["port=99999"]}, "nfs_options"),
        ({"source": "nfs1:/x", "nfs_version": 5}, "nfs_version"),
        ({"nfs_version": "4.2"}, "nfs_version"),
        ({"readers": ["vision"]}, "readers"),
        ({"readers": "ada"}, "readers"),
        ({"writers": ["@"]}, "writers"),
    ],
)
def test_a_bad_dataset_names_its_field(stage, fields, field):
    before = stage.dump()
    refused = add(stage, **fields)
    assert (refused.status_code, refused.json()["field"]) == (422, field), refused.text
    assert stage.dump() == before


def test_an_exports_custom_port_is_blocked_by_the_firewall_too(stage, agent):
    add(stage, source="nfs1:/x", nfs_version=4.2, nfs_options="port=12049, SEC=krb5")
    assert add(stage).json()["code"] == "name_taken"
    assert agent.orders()["sources"][0]["options"] == ["vers=4.2", "port=12049", "sec=krb5"]
    assert agent.orders()["walls"]["nfs_ports"] == [12049]


def test_a_manager_can_change_only_who_has_access_to_their_groups_dataset(stage):
    add(stage, "ours", readers=[], group="@Vision")
    add(stage, "open")
    grace = stage.signed_in("grace")
    changed = grace.patch("/datasets/ours", json={"writers": ["@vision"]}).json()
    assert (changed["readers"], changed["writers"], changed["source"]) == (
        [],
        ["@vision"],
        "/data/d",
    )
    assert grace.patch("/datasets/ours", json={"readers": None}).json()["readers"] is None
    assert grace.patch("/datasets/ours", json={"group": "leads"}).status_code == 403
    assert grace.patch("/datasets/ours", json={"source": "/data"}).status_code == 422
    assert grace.patch("/datasets/open", json={"writers": ["grace"]}).status_code == 403


def test_machines_that_cannot_mount_a_dataset_are_avoided(stage, agent, ada):
    larger = stage.machine("m2", cpus=8)
    add(stage, "d")
    add(stage, "nowhere", "/data/nowhere")
    check(agent, d="it gave no answer", nowhere="No such file")
    check(larger, d="", nowhere="No such file")
    assert ada.post("/environments", json={"name": "x"}).json()["machine"] == "m2"
    assert ada.post("/environments", json={"name": "y", "datasets": []}).json()["machine"] == "m1"
    refused = ada.post("/environments", json={"name": "z", "datasets": ["nowhere"]})
    assert (
        refused.status_code,
        '"m1" cannot reach the dataset "nowhere"' in refused.json()["detail"],
    ) == (
        409,
        True,
    )
    agent.report(surroundings={"checks": [{"location": "/nfs", "problem": "it gave no answer"}]})
    assert ada.post("/environments", json={"name": "z", "datasets": []}).json()["machine"] == "m2"


@pytest.mark.parametrize(
    ("rights", "words"), [({"readers": ["ada"]}, "read"), ({"writers": ["ada"]}, "write")]
)
def test_a_share_needs_equal_dataset_access_and_ends_when_that_differs(
    stage, agent, ada, rights, words
):
    def share(name):
        return ada.post(f"/environments/{name}/shares", json={"person": "bob", "understood": True})

    ada.post("/environments", json={"name": "x"})
    ada.post("/environments", json={"name": "bare", "datasets": []})
    assert share("x").status_code == share("bare").status_code == 201
    add(stage, **rights)
    bob = stage.signed_in("bob")
    assert [
        environment["name"]
        for environment in bob.get("/environments?everyone=true").json()["items"]
    ] == ["bare"]
    assert f'"bob" may not {words} the dataset "d"' in share("x").json()["detail"]
    stage.admin.patch("/datasets/d", json={"writers": ["ada", "bob"]})
    assert share("x").status_code == 201


def test_a_colleague_who_leaves_the_group_loses_the_share(directory, stage, ada):
    directory.set_members("inner", "ada", "bob")
    add(stage, readers=["@vision"])
    ada.post("/environments", json={"name": "x"})
    assert ada.post("/environments/x/shares", json={"person": "bob", "understood": True}).is_success
    directory.set_members("inner", "ada")
    stage.sync()
    assert ada.get("/environments/x").json()["shares"] == []


def test_the_form_names_datasets_and_their_text_stays_text(stage, agent, ada):
    add(stage, "a", description="<b>bold")
    add(stage, "b")
    browser = stage.browser("ada")
    assert "&lt;b&gt;bold" in browser.get("/library").text
    assert submit(browser, "/ask", name="x", datasets=" A, ").status_code == 303
    assert mounts(agent) == {"a": False}
