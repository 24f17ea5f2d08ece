import pytest

from tests.portal.stage import Stage


@pytest.fixture
def stage(tmp_path):
    with Stage(tmp_path) as stage:
        yield stage


@pytest.fixture
def agent(stage):
    """That of m1, which offers 4 CPUs and 8G."""
    return stage.machine()


@pytest.fixture
def ada(stage):
    return stage.person("ada")
