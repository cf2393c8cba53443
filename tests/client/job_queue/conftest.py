import pytest

from support.fakenvml import Gpu
from support.job_list import HeldJobs


@pytest.fixture
def lab(lab):
    lab.driver.set([Gpu(24576)])
    return lab


@pytest.fixture
def held(lab):
    return HeldJobs(lab)
