from contextlib import closing

import pytest

from gpuroom_agent.processes import attribution
from gpuroom_agent.sampler.messages import NvmlProcess
from support.containers import Containers


@pytest.fixture
def long_timeout(monkeypatch):
    """On a busy machine, even a look-up that does not block can take more than a second."""
    monkeypatch.setattr(attribution, "_TIMEOUT_S", 60)


@pytest.fixture
def identity_of(lab, long_timeout):
    """Every call reads the process again, as one agent would some minutes later."""
    lookup, clock = attribution.Attribution(lab.folder / "pods"), iter(range(0, 10**6, 500))
    return lambda pid: lookup.identify(NvmlProcess(pid, 1, compute=True), next(clock)).identity


@pytest.fixture
def containers(lab):
    with closing(Containers(lab)) as started:
        yield started
