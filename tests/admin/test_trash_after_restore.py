"""A restore from a backup loses nothing that was in the trash, or came out of it since."""

import pytest

from tests.admin.test_restore import do, states, story
from tests.support.portal.api import create, get_environment, notifications, ok, refused
from tests.support.portal.trash import names_in_trash, trash_of, undelete

pytestmark = pytest.mark.portal

__all__ = ["story"]


def trash(stage, person, *names):
    for name in names:
        create(person, name)
    stage.settle()
    for name in names:
        ok(person.delete(f"/environments/{name}"))
    stage.settle()


def test_an_old_backup_purges_nothing_that_was_undeleted_since(story, stage, ada):
    m1 = story.machine("m1", cpus=16)
    trash(stage, ada, "resting", "working", "twin", "purged")
    create(ada, "twin")
    story.back_up()
    ok(undelete(ada, "resting"))
    ok(undelete(ada, "working", "renamed"))
    do(stage, ada, "start", "renamed")
    ok(ada.delete("/trash/purged"))
    do(stage, ada, "stop", "twin")
    ok(ada.delete("/environments/twin"))
    twins = [entry["id"] for entry in trash_of(ada, name="twin")]
    stage.settle()
    for key, name in zip(twins, ("twin", "spare"), strict=True):
        ok(undelete(ada, "twin", name, id=key))
        do(stage, ada, "start", name)
    disks = set(m1.disks)

    [ada] = story.restore(ada, hours=24 * 40)
    refused(undelete(ada, "resting"), "on_hold")
    refused(ada.post("/trash/empty"), "on_hold")
    story.accept()
    assert (m1.disks, names_in_trash(ada)) == (disks, ["resting"])
    assert list(states(ada).values()) == ["running"] * 3
    assert get_environment(ada, "renamed")["state"] == "running"
    ok(undelete(ada, "resting"))


def test_a_disk_used_since_the_backup_leaves_the_trash_and_its_owner_is_told(story, stage, ada):
    m1 = story.machine("m1", cpus=16)
    trash(stage, ada, "used", "resting")
    story.back_up()
    ok(undelete(ada, "resting"))
    ok(undelete(ada, "used"))
    do(stage, ada, "start", "used")
    do(stage, ada, "stop", "used")

    [ada] = story.restore(ada)
    story.accept()
    assert (states(ada), names_in_trash(ada)) == ({"used": "stopped"}, ["resting"])
    [back], [trashed] = notifications(ada, "trash-undeleted"), notifications(ada, "trash-restored")
    assert ('which "used" is in' in back, "your trash: resting. " in trashed) == (True, True)
    story.stage.advance(days=8)
    story.stage.settle()
    assert (states(ada), names_in_trash(ada), len(m1.disks)) == ({"used": "stopped"}, [], 1)


def test_a_discarded_orphan_disk_goes_to_its_owners_trash_or_the_admins(story, stage, ada, run):
    stage.agents.clear()
    ok(stage.admin.post("/machines/m1/retire"))
    m1 = story.machine("m1", cpus=16)
    story.back_up()
    trash(stage, ada, "notes")
    trash(stage, stage.person("newcomer"), "theirs")
    [ada] = story.restore(ada, has_records=False)
    story.accept()
    create(ada, "notes")
    story.stage.settle()
    as_admin = {"caller": story.stage.admin, "url": story.stage.url}
    assert "2 strays" in run("admin discard --all", status=1, **as_admin)
    assert "Moved to the trash" in run("admin discard --all --yes", **as_admin)
    story.stage.settle()
    assert (story.strays(), len(m1.disks)) == ({}, 3)
    assert (names_in_trash(ada), names_in_trash(story.stage.admin)) == (["notes"], ["theirs"])
    ok(undelete(ada, "notes", "old-notes"))
    do(story.stage, ada, "start", "old-notes")
    assert (m1.running(), len(m1.disks)) == (["notes", "old-notes"], 3)
