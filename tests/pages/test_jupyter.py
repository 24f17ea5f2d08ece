"""A real JupyterLab, in Chromium."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from tests.support.lab.chromium import click_for_tab, new_page, sign_in
from tests.support.lab.lab import Lab
from tests.support.lab.members import Member
from tests.support.lab.opening import labyard_open
from tests.support.lab.sandbox import Sandbox
from tests.support.lab.small_image import import_small_image
from tests.support.lab.waiting import until

pytestmark = [pytest.mark.own_hosts, pytest.mark.slow, pytest.mark.timeout(900)]

SERVERS = "pgrep -f 'bin/jupyter-la[b]'"


@pytest.fixture(scope="module")
def lab():
    with Sandbox() as sandbox:
        lab = Lab(sandbox, {"small": (3, "4G")})
        with lab.admin:
            yield lab
            lab.assert_no_errors_logged()


@pytest.fixture(scope="module")
def ada(lab):
    ada = Member(lab, "ada")
    with ada.client:
        ada.create("notes", cpus=2, memory="2G")
        yield ada


def run_a_cell(tab, code, shown):
    tab.locator(".jp-LauncherCard[data-category=Notebook]:visible").click()
    expect(tab.get_by_text("Python 3 | Idle")).to_be_visible(timeout=180_000)
    tab.locator(".jp-Notebook:visible .cm-content").fill(code)
    tab.keyboard.press("Shift+Enter")
    expect(tab.locator(".jp-Notebook:visible .jp-OutputArea-output")).to_have_text(shown)


def test_one_click_opens_jupyterlab_and_a_cell_runs(lab, ada):
    with new_page(lab.hub.url) as page:
        sign_in(page, lab, ada)
        page.get_by_role("link", name="notes").click()
        tab = click_for_tab(page.get_by_role("button", name="JupyterLab"))
        code = "import os; print(os.uname().nodename, os.getcwd(), 6 * 7)"
        run_a_cell(tab, code, "notes /home/ada 42")
        assert ".localhost:" in tab.url
        tab.keyboard.press("Control+s")
        tab.get_by_role("button", name="Rename").click()
        until(lambda: "ada 42" in ada.ssh("notes", "cat *.ipynb").stdout)


def test_labyard_open_leads_to_the_same_jupyterlab_through_a_forward(lab, ada):
    ada.client.start_jupyter("notes")
    server = ada.output("notes", SERVERS)
    with labyard_open(ada, "notes") as url, new_page(lab.hub.url) as page:
        # Others on this computer reach the forward too, but have no token.
        page.goto(url.partition("?")[0])
        expect(page.get_by_text("Token authentication is enabled")).to_be_visible()
        page.goto(url.replace("/lab?", "/lab/workspaces/second?"))
        run_a_cell(page, "6 * 7", "42")
    assert ada.output("notes", SERVERS) == server
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = ada.labyard("open", "notes", "1", f"--local-port={taken.getsockname()[1]}")
    assert "Address already in use" in refused.stderr


def test_concurrent_clicks_after_a_restart_start_one_jupyterlab_that_obeys_ctrl_c(ada):
    before = ada.client.start_jupyter("notes")
    ada.settle(ada.client.stop("notes"))
    assert "It is stopped" in ada.labyard("open", "notes").stderr
    ada.settle(ada.client.start("notes"))
    with ThreadPoolExecutor() as pool:
        [after] = set(pool.map(ada.client.start_jupyter, ["notes"] * 3))
    assert after.path != before.path
    [server] = ada.output("notes", SERVERS).split()
    ignored = ada.output("notes", f"grep SigIgn /proc/{server}/status").split()[1]
    assert int(ignored, 16) & 0b111 == 0


def test_the_button_says_so_if_an_image_has_no_jupyterlab(lab, ada):
    import_small_image(lab.machines["small"], "small:1")
    lab.add_to_catalog("small:1")
    ada.create("bare", image="small:1", cpus=0.1, memory="128M")
    with new_page(lab.hub.url) as page:
        sign_in(page, lab, ada)
        page.get_by_role("link", name="bare").click()
        tab = click_for_tab(page.get_by_role("button", name="JupyterLab"))
        expect(tab.get_by_role("alert")).to_contain_text("Environment bare has no JupyterLab")
    ada.settle(ada.client.stop("bare"))


def test_a_jupyterlab_on_the_owners_path_is_found_and_its_error_output_is_shown(ada):
    ada.create("own")
    broken = "#!/bin/sh\necho No module named tornado >&2; exit 1"
    ada.ssh("own", "mkdir env; cat >env/jupyter-lab; chmod +x env/*", stdin=broken)
    ada.output("own", "echo 'PATH=~/env:$PATH' >>.bashrc")
    said = ada.labyard("open", "own").stderr
    assert 'JupyterLab did not start in "own": No module named tornado' in said
