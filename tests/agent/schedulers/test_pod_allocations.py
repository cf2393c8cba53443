"""Pods that have GPUs, as real processes in real cgroups. The kubelet's files are simulated."""

import json
import os
from contextlib import closing

import pytest

from gpuroom_agent.schedulers.job_finder import JobFinder
from gpuroom_core.wire.report import Device, Gpu
from support.containers import CONTAINER_ID, Containers
from support.programs import eventually

# A finder sees every pod on the machine, so these tests must not run at the same time.
pytestmark = pytest.mark.xdist_group(__name__)

GPUS = [Gpu(Device(f"GPU-{index}", index, minor_number=index)) for index in range(4)]


class Kubelet:
    def __init__(self, lab, containers):
        self._host, self._containers, self._entries, self._clock = lab.folder, containers, [], iter(range(0, 10**6, 10))
        (self._host / "var/lib/kubelet/device-plugins").mkdir(parents=True)
        self._finder, self.names = JobFinder(self._host), set()

    def start(self, name, device_ids=None, visible="void"):
        uid = os.urandom(16).hex()
        (self._host / "var/log/pods" / f"speech_{name}_{uid}").mkdir(parents=True)
        self._entries += [{"PodUID": uid, "DeviceIDs": device_ids}] * bool(device_ids)
        checkpoint = json.dumps({"Data": {"PodDeviceEntries": self._entries or None}, "Checksum": 1})
        (self._host / "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint").write_text(checkpoint)
        return self._containers.start(
            cgroup=f"kubepods/pod{uid}/{CONTAINER_ID}", env={"NVIDIA_VISIBLE_DEVICES": visible}
        )

    def allocations(self):
        return {sample.job.id: sample.uuids for sample in self._finder.poll(next(self._clock), GPUS)[0].jobs}


@pytest.fixture
def kubelet(lab):
    with closing(Containers(lab)) as containers:
        yield Kubelet(lab, containers)


def test_a_pod_that_never_opens_its_gpus_has_them_until_it_ends(kubelet):
    pid = kubelet.start("notebook", {"0": ["GPU-0"], "1": ["GPU-3"]})
    assert kubelet.allocations() == {"speech/notebook": ["GPU-0", "GPU-3"]}

    os.kill(pid, 9)
    os.waitpid(pid, 0)

    eventually(lambda: kubelet.allocations() == {})


def test_each_way_in_which_a_plugin_names_a_gpu(kubelet):
    kubelet.start("time-sliced", {"-1": ["GPU-1::3"]})
    kubelet.start("google", ["nvidia2/vgpu0"])
    kubelet.start("variable", visible="GPU-0,GPU-3")
    kubelet.start("monitor", visible="all")
    kubelet.start("other-device", {"0": ["0000:3b:00.1"]})

    assert kubelet.allocations() == {
        "speech/time-sliced": ["GPU-1"],
        "speech/google": ["GPU-2"],
        "speech/variable": ["GPU-0", "GPU-3"],
    }
