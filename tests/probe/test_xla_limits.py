"""`--limit` for JAX and TensorFlow. Their wheels are large, so small modules stand in for the two that are changed."""

import sys

import pytest

from support.probed import run_job, why

# (1 GiB - 512 MiB for the CUDA context) / 24 GiB
SHARE = 0.0208
XLA_CLIENT = """
import os

def generate_pjrt_gpu_plugin_options():
    new, old = os.getenv("XLA_CLIENT_MEM_FRACTION"), os.getenv("XLA_PYTHON_CLIENT_MEM_FRACTION")
    if new and old:
        raise ValueError("both names are set")
    return {"allocator": os.getenv("XLA_PYTHON_CLIENT_ALLOCATOR", "default"), "memory_fraction": float(new or old)}
"""
JAX_JOB = """
import os
from jaxlib import xla_client
os.environ.update({own})
print("share", xla_client.generate_pjrt_gpu_plugin_options()["memory_fraction"])
raise RuntimeError("RESOURCE_EXHAUSTED: Out of memory while trying to allocate 1073741824 bytes.")
"""
EAGER_CONTEXT = """
from types import SimpleNamespace as Message

class Context:
    virtual_devices = []

    @property
    def config(self):
        experimental = Message(virtual_devices=self.virtual_devices)
        return Message(gpu_options=Message(per_process_gpu_memory_fraction=0.0, experimental=experimental))
"""
TENSORFLOW_JOB = """
from tensorflow.python.eager.context import Context, Message
Context.virtual_devices = {devices}
print("share", Context().config.gpu_options.per_process_gpu_memory_fraction)
"""


def run_with(lab, module_path, module, job):
    (lab.folder / module_path).parent.mkdir(parents=True)
    (lab.folder / module_path).write_text(module)
    return run_job(lab, sys.executable, "-c", job, options=["--limit"]).stdout


@pytest.mark.parametrize(
    ("own", "share", "warning", "meets_limit"),
    [
        ({}, SHARE, None, True),
        ({"XLA_CLIENT_MEM_FRACTION": ".9"}, SHARE, "The job asked JAX for a larger share", True),
        ({"XLA_PYTHON_CLIENT_MEM_FRACTION": ".01"}, 0.01, None, False),
        ({"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}, SHARE, "the allocator 'platform' is not supported", False),
    ],
)
def test_jax_gets_the_lower_of_the_two_shares(lab, own, share, warning, meets_limit):
    said = run_with(lab, "jaxlib/xla_client.py", XLA_CLIENT, JAX_JOB.format(own=own))

    assert f"share {share}\n" in said
    assert warning in said if warning else "warning: --limit" not in said
    assert ("met its own limit" in why(lab)["summary"]) == meets_limit


@pytest.mark.parametrize(("devices", "share"), [("[]", SHARE), ("[Message(memory_limit_mb=[])]", 0.0)])
def test_tensorflow_gets_a_share_unless_it_would_refuse_it(lab, devices, share):
    said = run_with(lab, "tensorflow/python/eager/context.py", EAGER_CONTEXT, TENSORFLOW_JOB.format(devices=devices))

    assert f"share {share}\n" in said
    assert ("not capped: it set up TensorFlow's logical devices itself" in said) == (share == 0)
