import sys

import pytest

from support.containers import CONTAINER_ID, POD_UID, sleep_as, sleeping

DESCRIBE = """
import sys, pathlib
from gpuroom_agent.processes import attribution
from gpuroom_agent.sampler.messages import NvmlProcess
attribution._TIMEOUT_S = 60
lookup = attribution.Attribution(pathlib.Path("pods"))
identity = lookup.identify(NvmlProcess(int(sys.argv[1]), 1, compute=True), 0).identity
print(identity.namespace, identity.pod, identity.container)
"""
POD = f"kubepods/pod{POD_UID}/{CONTAINER_ID}"


@pytest.mark.parametrize("uid", [POD_UID, POD_UID.replace("-", "")], ids=["ordinary", "static"])
@pytest.mark.parametrize("qos_class", ["", "burstable", "besteffort"])
def test_an_agent_with_its_own_cgroup_namespace_names_a_pod(lab, containers, qos_class, uid):
    (lab.folder / "pods" / f"research_trainer-0_{uid}").mkdir(parents=True)
    pid = containers.start(cgroup=f"kubepods/{qos_class}/pod{uid}/{CONTAINER_ID}")
    in_own_pod = containers.entering(f"kubepods/burstable/pod{'0' * 32}/{'1' * 64}")

    agent = lab.spawn(*in_own_pod, "unshare", "--cgroup", sys.executable, "-c", DESCRIBE, pid)

    agent.wait(60)
    assert agent.log.read_text().split() == ["research", "trainer-0", CONTAINER_ID[:12]]


@pytest.mark.parametrize(("names", "expected"), [(["train"], "train"), (["train", "proxy"], None)])
def test_the_only_container_of_a_pod_is_named_from_its_log_folder(lab, containers, identity_of, names, expected):
    for name in names:
        (lab.folder / "pods" / f"research_trainer-0_{POD_UID}" / name).mkdir(parents=True)

    identity = identity_of(containers.start(cgroup=POD))

    assert (identity.namespace, identity.pod, identity.pod_container) == ("research", "trainer-0", expected)


def test_one_of_several_containers_is_named_from_the_file_that_the_kubelet_mounts(lab, containers, identity_of):
    source = lab.folder / "kubelet/pods" / POD_UID / "containers/train/5f2a"
    source.parent.mkdir(parents=True)
    script = f'touch {source} termination-log && mount --bind {source} termination-log && exec "$@"'
    job = lab.spawn(*containers.entering(POD), "unshare", "--mount", "sh", "-c", script, "sh", *sleep_as(0))

    identity = identity_of(sleeping(job.pid))

    assert (identity.pod, identity.pod_container) == (POD_UID, "train")
