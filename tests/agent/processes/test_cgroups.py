import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuroom_agent.processes.cgroups import parse_cgroup

ID = "ab12" * 16
UID = "1f0c3a52-7b1d-4c55-9e0a-0123456789ab"
POD_SLICE = f"kubepods-burstable-pod{UID.replace('-', '_')}.slice"
CASES = [
    ("0::/user.slice/user-1000.slice/session-3.scope", (None, None, None)),
    (f"0::/system.slice/docker-{ID}.scope", (ID[:12], None, None)),
    (f"4:memory:/docker/{ID}\n1:cpu:/", (ID[:12], None, None)),
    (f"0::/machine.slice/libpod-{ID}.scope/container", (ID[:12], None, None)),
    (f"5:devices:/kubepods/besteffort/pod{UID}/{ID}", (ID[:12], UID, None)),
    (f"0::/kubepods.slice/kubepods-burstable.slice/{POD_SLICE}/cri-containerd-{ID}.scope", (ID[:12], UID, None)),
    ("3:cpuset:/slurm_node7/uid_1000/job_211/step_0", (None, None, "211")),
    ("0::/system.slice/node7_slurmstepd.scope/job_211/step_0/user/task_0", (None, None, "211")),
    ("0::/system.slice/slurmstepd.scope/s8G5M22WGXB100/step_0", (None, None, "s8G5M22WGXB100")),
    ("0::/system.slice/slurmstepd.scope/system", (None, None, None)),
    (f"3:cpu:/system.slice/containerd.service/{POD_SLICE}:cri-containerd:{ID}", (ID[:12], UID, None)),
    (f"4:memory:/docker/{'0' * 64}/kubepods/pod{UID}/{ID}", (ID[:12], UID, None)),
    (f"0::/machine.slice/machine-libpod_pod_{'0' * 64}.slice/libpod-{ID}.scope", (ID[:12], None, None)),
    (f"0::/user.slice/pod{UID}/job_211", (None, None, None)),
]
RELATIVE_CASES = [
    *((f"{qos}pod{UID}/{ID}", (ID[:12], UID, None)) for qos in ("", "burstable/", "besteffort/", "kubepods/")),
    (f"burstable/pod{'5f' * 16}/crio-{ID}", (ID[:12], "5f" * 16, None)),
    (f"{POD_SLICE}/crio-{ID}.scope", (ID[:12], UID, None)),
    (f"pod{ID}", (None, None, None)),
    (ID, (ID[:12], None, None)),
    (f"docker-{ID}.scope", (ID[:12], None, None)),
    ("job_211/step_0/user/task_0", (None, None, "211")),
    ("uid_1000/job_211/step_batch", (None, None, "211")),
    ("slurmstepd.scope/job_211/step_0", (None, None, "211")),
    ("s8G5M22WGXB100/step_0/user/task_0", (None, None, "s8G5M22WGXB100")),
    ("step_1/user/task_0", (None, None, None)),
]
CASES += [(f"0::/{'../' * depth}{path}\n", found) for path, found in RELATIVE_CASES for depth in (0, 1, 4)]


@pytest.mark.parametrize(("text", "expected"), CASES)
def test_container_pod_and_slurm_job(text, expected):
    assert parse_cgroup(text) == expected


@given(st.sampled_from(CASES), st.integers(0, 200), st.text())
def test_a_damaged_line_gives_only_plain_names(case, at, noise):
    text = case[0][:at] + noise + case[0][at:]
    assert all(name is None or (name.isprintable() and len(name) <= 36) for name in parse_cgroup(text))
