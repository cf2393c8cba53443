import sys

from support.fakenvml import Gpu

SCRIPT = """
import os, gpuroom

def held():
    return {name.partition(".")[0] for name in os.listdir(os.environ["GPUROOM_CLAIMS_DIR"])}

def fails():
    try:
        gpuroom.pick(mem="40G")
    except gpuroom.NoRoom:
        return True

with gpuroom.claim(mem="20G"):
    if child := os.fork():
        os.waitpid(child, 0)
        assert held() == {os.environ["GPUROOM_CLAIM"]}, "a child left the block"
if not child:
    os._exit(0)

gpuroom.pick(mem="20G")
assert fails()
assert (os.environ["CUDA_VISIBLE_DEVICES"], held()) == ("1", {os.environ["GPUROOM_CLAIM"]})

if not os.fork():
    os._exit(gpuroom.pick(mem="20G").indices[0])
assert os.wait()[1] == 0, "the child did not get GPU 0"
assert os.environ["GPUROOM_CLAIM"] in held()
"""


def test_a_claim_survives_a_failed_second_pick_and_a_forked_child(lab):
    lab.driver.set([Gpu(24576)] * 2)
    process = lab.spawn(sys.executable, "-c", SCRIPT)
    assert process.wait() == 0, process.log.read_text()
