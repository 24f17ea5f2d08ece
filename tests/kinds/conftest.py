import pytest

from tests.lab.ground import Ground
from tests.lab.workshop import Workshop


@pytest.fixture(scope="package")
def running_workshop():
    with Ground() as ground, Workshop(ground) as workshop:
        yield workshop


@pytest.fixture
def shop(running_workshop):
    running_workshop.until_vms()
    yield running_workshop
    running_workshop.lab.must_have_logged_no_fault()
