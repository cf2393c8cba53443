import pytest

from support.installing import install_released


@pytest.fixture(scope="session")
def released_python(tmp_path_factory):
    return install_released(tmp_path_factory.mktemp("released"))


@pytest.fixture
def released(lab, released_python):
    """The test's machine, with the commands of 512f7a3."""
    return lab.installed_in(released_python)
