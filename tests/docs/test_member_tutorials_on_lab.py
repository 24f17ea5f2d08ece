"""The members' tutorials work as they are written."""

import pytest

from tests.docs.tutorial import Terminal, follow
from tests.support.lab.directory import PASSWORD

pytestmark = [pytest.mark.lab(1), pytest.mark.slow]

_DATE = r"(?:\w{3} )?\d+ \w{3} \d{4}, \d\d:\d\d UTC"


def test_a_students_first_hour(lab, ada):
    answers = {"Name:": ada.name, "Password:": PASSWORD, r"\[y/N\]:": "y"}
    answers |= {"Enter file in which.*:": "", "Enter .*passphrase.*:": ""}
    in_the_lab = {"https://lab.example.org": lab.hub.url, "2222": str(lab.hub.ssh_port)}
    with Terminal.at_home(ada.home, answers) as terminal:
        follow("first-hour.md", terminal, in_the_lab | {"ada": ada.name}, [_DATE, r"\b[15]0G"])
    assert ada.client.environments() == []
    assert [disk.name for disk in ada.client.trash()] == ["first"]


def test_a_researchers_sweep(lab, ada):
    signed_in = {"LABYARD_URL": lab.hub.url, "LABYARD_TOKEN": ada.token}
    with Terminal.at_home(ada.home, **signed_in) as terminal:
        follow("sweep.md", terminal, varies=[r"\b1[12]\b", "0:00:01", "small"])
    assert list(ada.client.runs()) == []
