from contextlib import ExitStack, closing

import pytest
from hypothesis import settings

from support.fakenvml import build_library
from support.http import Receiver
from support.lab import Lab
from support.postgres import Postgres
from support.programs import need
from support.proxy import Proxy
from support.story import Story

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=200)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def library_folder(tmp_path_factory):
    need("cc")
    return build_library(tmp_path_factory.mktemp("nvml"))


@pytest.fixture(autouse=True)
def _own_claims_folder(tmp_path, monkeypatch):
    """An agent that runs inside a test must not read or write the claims of the real machine."""
    monkeypatch.setenv("GPUROOM_CLAIMS_DIR", str(tmp_path / "claims"))
    # Nor may it see the Slurm jobs of the real machine, or those of another test.
    monkeypatch.setenv("GPUROOM_SLURM_DIR", str(tmp_path / "slurm-notes"))
    monkeypatch.setenv("SLURMD_NODENAME", "no-such-node")


@pytest.fixture
def lab(tmp_path, library_folder):
    lab = Lab(tmp_path, library_folder)
    yield lab
    lab.close()


@pytest.fixture
def webhook():
    receiver = Receiver()
    yield receiver
    receiver.close()


@pytest.fixture
def proxy():
    """Starts a proxy in front of the server at this URL."""
    with ExitStack() as stack:
        yield lambda url: stack.enter_context(closing(Proxy(url)))


@pytest.fixture(scope="session")
def postgres():
    server = Postgres()
    yield server
    server.close()


@pytest.fixture(params=["sqlite", "postgresql"])
def database_url(request):
    return request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None


@pytest.fixture
def tell(tmp_path):
    """Begins a story, with these settings."""
    stories = []

    def begin(database_url=None, **settings):
        stories.append(Story(tmp_path / "server", database_url, **settings))
        return stories[-1]

    yield begin
    for story in stories:
        story.close()


@pytest.fixture
def story(tell, database_url):
    """On each database in turn."""
    return tell(database_url)
