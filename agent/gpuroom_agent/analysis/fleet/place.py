"""Where a finding was made: the node, the GPU and its jobs, as they were called at that time."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuroom_agent.analysis.fleet.result import FindingKind, FleetFinding
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.report import Device, ScheduledJob


class Place(NamedTuple):
    node: str
    device: Device
    jobs: Sequence[ScheduledJob]

    def finding(self, kind: FindingKind, start: float, end: float, peak_bytes: int) -> FleetFinding:
        job = self.jobs[0] if self.jobs else ScheduledJob()
        return FleetFinding(
            kind=kind,
            node=self.node,
            gpu=self.device.label,
            uuid=self.device.known_uuid,
            name=self.device.name,
            slurm_job=job.slurm_job,
            account=job.account,
            user=job.user,
            namespace=job.namespace,
            pod=job.pod,
            other_jobs=max(0, len(self.jobs) - 1),
            start=to_datetime(start),
            end=to_datetime(end),
            peak_bytes=peak_bytes,
            usable_bytes=self.device.usable_bytes or 1,
        )
