"""Find the pods that have GPUs, by their processes and by the kubelet's record of its device plugins."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from gpuroom_agent.clock import uptime_s
from gpuroom_agent.processes.description import as_name
from gpuroom_agent.processes.environment import kept_variables
from gpuroom_agent.processes.pods import name_pod
from gpuroom_agent.processes.proc_files import ProcessStat, read_cgroup, read_text
from gpuroom_agent.processes.timed_reader import TimedReader
from gpuroom_core.tracking.events import JobSample
from gpuroom_core.wire.report import Gpu, ScheduledJob

_CHECKPOINT = "var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
_VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
# A shared GPU has a suffix for each share: `GPU-…::2` with NVIDIA's plugin, and `nvidia0/vgpu2` with Google's.
_SHARE_SUFFIX = re.compile("(::|/vgpu)[0-9]+$")
_TIMEOUT_S = 1.0


class _Entry(Struct):
    PodUID: str
    DeviceIDs: dict[str, list[str]] | list[str] | None = None  # by NUMA node, from Kubernetes 1.20


class _Entries(Struct):
    PodDeviceEntries: list[_Entry] | None = None


class _Checkpoint(Struct):
    Data: _Entries


class _Pod(Struct):
    job: ScheduledJob
    started_s: float  # since boot
    device_ids: set[str] = set()
    pids: set[int] = set()


class PodFinder:
    def __init__(self, reader: TimedReader, host: Path) -> None:
        self._reader, self._pod_logs = reader, host / "var/log/pods"
        # An agent in a pod reaches the host's files through the host's first process.
        self._checkpoints = host / _CHECKPOINT, host / "proc/1/root" / _CHECKPOINT
        self._pods: dict[str, _Pod] = {}  # by uid

    def look_at(self, new: Mapping[int, ProcessStat]) -> set[int]:
        """Returns the processes that a container runtime is still starting."""
        if not (new and self._pod_logs.is_dir()):
            return set()
        too_early = {pid for pid, stat in new.items() if stat.name.startswith(("runc", "crun"))}
        has_new_container = False
        for pid in new.keys() - too_early:
            if (uid := read_cgroup(pid).pod_uid) and read_cgroup(new[pid].parent_pid).pod_uid != uid:
                self._add_container(uid, pid, new[pid])
                has_new_container = True
        # The kubelet keeps the entries of pods that have ended, so only the processes say which pods run.
        for entry in self._read_checkpoint() if has_new_container else ():
            ids = entry.DeviceIDs or []
            if pod := self._pods.get(entry.PodUID):
                pod.device_ids |= set(ids) if isinstance(ids, list) else set().union(*ids.values())
        return too_early

    def jobs(self, now: float, pids: set[int], gpus: list[Gpu]) -> list[JobSample]:
        samples = []
        for uid, pod in list(self._pods.items()):
            pod.pids &= pids
            ids = {_SHARE_SUFFIX.sub("", each) for each in pod.device_ids}
            uuids = [gpu.device.uuid for gpu in gpus if {gpu.device.uuid, f"nvidia{gpu.device.minor_number}"} & ids]
            if not pod.pids:
                del self._pods[uid]
            elif uuids:
                samples.append(JobSample(pod.job, uuids, round(now - uptime_s(), 1) + pod.started_s))
        return samples

    def _add_container(self, uid: str, pid: int, stat: ProcessStat) -> None:
        names = name_pod(pid, uid, self._pod_logs)
        job = ScheduledJob(namespace=as_name(names.namespace), pod=as_name(names.pod))
        pod = self._pods.setdefault(uid, _Pod(job, stat.started_s))
        pod.started_s = min(pod.started_s, stat.started_s)
        pod.pids.add(pid)
        # Monitoring pods have the value `all`, which names no device. They see every GPU, but are given none.
        environment = self._reader.read(pid, lambda: read_text(pid, "environ"), _TIMEOUT_S) or ""
        pod.device_ids.update(kept_variables(environment, (_VISIBLE_DEVICES,)).get(_VISIBLE_DEVICES, "").split(","))

    def _read_checkpoint(self) -> list[_Entry]:
        for path in self._checkpoints:
            try:
                return msgspec.json.decode(path.read_bytes(), type=_Checkpoint).Data.PodDeviceEntries or []
            except (OSError, msgspec.DecodeError):
                continue
        return []
