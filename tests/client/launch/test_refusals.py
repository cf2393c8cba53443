"""The errors and error codes that a calling program gets."""

import json
import pickle

import pytest

from gpuroom import GpuroomError, NoRoom
from gpuroom.backends.http_client import Untrusted
from gpuroom_core.errors import RequestError
from support.fakenvml import Gpu


@pytest.mark.parametrize(
    "error", [GpuroomError("a"), Untrusted("a"), RequestError(503, "a"), NoRoom("never_fits", ["a", "b"])], ids=repr
)
def test_an_error_can_be_raised_from_a_pool_worker(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.args, vars(copy)) == (type(error), str(error), error.args, vars(error))


def test_a_failed_pick_has_a_code(lab):
    lab.driver.set([Gpu(8192, unlisted_mib=6000)])

    def code(*flags, env=None):
        return json.loads(lab.run("pick", "--json", *flags, env=env).stdout)["code"]

    assert code("--mem", "4G") == code("--mem", "4G", "--wait", "0.1s") == "no_room"
    assert code("--mem", "40G") == code("--count", "2") == code(env={"CUDA_VISIBLE_DEVICES": ""}) == "never_fits"
    assert code("--mem", "auto") is None
