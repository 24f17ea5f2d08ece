"""`labyard cluster`, against the real portal."""

import pytest

pytestmark = pytest.mark.portal


@pytest.mark.heavy
def test_a_member_makes_scales_books_and_deletes_a_cluster(stage, run):
    assert "labyard cluster create NAME" in run("cluster list")
    assert "sim-1 starting m1 198.19.0.2" in run("cluster create sim --size 2 --cpus 3 --no-wait")
    assert 'still waits for "sim-0"' in run("cluster wait sim --timeout 0.1", status=124)
    stage.settle()
    assert "labyard ssh sim-0" in run("cluster wait sim")
    assert "ada sim running 2 m1" in run("cluster list")
    assert "cluster sim" in run("show sim-1")
    assert "sim: It is guaranteed until" in run("cluster extend sim --duration 1h")
    assert "Add --queue" in run("cluster grow sim", status=3)
    assert run("cluster grow sim --by 2 --queue --no-wait --json")["added"] == ["sim-2", "sim-3"]

    assert "Add --yes" in run("cluster shrink sim sim-3", status=1)
    run("cluster shrink sim --yes", status=2)
    assert run("cluster shrink sim sim-3 --yes --json")["size"] == 3
    assert "sim-2" not in run("cluster shrink sim --by 1 --yes")

    run("cluster stop sim --no-wait")
    stage.settle()
    assert "It is booked for Tue 1 Jan" in run("cluster start sim --start 9:00 --duration 2h")
    assert run("cluster show sim --json")["state"] == "booked"
    assert "deleting" in run("cluster delete sim --yes --no-wait")
    stage.settle()
    assert run("reservations list --json") == run("cluster list --json") == []
