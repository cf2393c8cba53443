"""Add up each user's GPU time and memory, hour by hour."""

from msgspec import Struct, structs

from gpuroom_core.units import HOUR_S, MINUTE_S
from gpuroom_core.wire.report import MAX_USAGE_LINES, Device, Gpu, UsageHour


class UsageMeter(Struct):
    """Each user's totals for the current hour. A shared GPU's time is split by memory held, so hours add up."""

    lines: dict[tuple[int, str | None], UsageHour] = {}
    counted_at: float | None = None
    told_at: float = 0.0
    previous: list[Gpu] = []

    def count(self, now: float, gpus: list[Gpu]) -> None:
        """Charge the time since the last call to the users who held memory at that call."""
        elapsed_s = 0.0 if self.counted_at is None else now - self.counted_at
        hour = int(now // HOUR_S * HOUR_S)
        for gpu in self.previous if 0 < elapsed_s <= 2 * MINUTE_S else ():
            jobs = [] if gpu.device.partitioned else [job for job in gpu.processes or () if job.is_job]
            held_bytes = sum(job.used_bytes or 0 for job in jobs)
            gpu_s = elapsed_s * share_of_gpu(gpu.device, self.previous)
            for job in jobs:
                user, byte_s = job.identity.user, (job.used_bytes or 0) * elapsed_s
                line = self.lines.get((hour, user)) or self.lines.setdefault((hour, user), UsageHour(hour, user))
                line.gpu_s += gpu_s * ((job.used_bytes or 0) / held_bytes if held_bytes else 1 / len(jobs))
                line.held_byte_s += byte_s
                if job.idle_s:
                    line.idle_byte_s += byte_s
                elif job.idle_s is not None:
                    line.busy_byte_s += byte_s
        self.counted_at, self.previous = now, gpus

    def take(self, now: float, *, urgent: bool) -> list[UsageHour]:
        if not urgent and now - self.told_at < MINUTE_S:
            return []
        lines = [structs.replace(line) for line in self.lines.values()]
        self.lines = {key: line for key, line in self.lines.items() if line.hour + HOUR_S > now}
        self.told_at = now
        return lines[:MAX_USAGE_LINES]

    def untold(self) -> list[UsageHour]:
        """The totals, if they may have risen since `take` last gave them."""
        return [] if self.told_at == self.counted_at else list(self.lines.values())[:MAX_USAGE_LINES]


def share_of_gpu(device: Device, gpus: list[Gpu]) -> float:
    """A MIG instance counts as a part of a GPU, by its memory."""
    if device.mig_index is not None and device.total_bytes:
        for gpu in gpus:
            if gpu.device.partitioned and gpu.device.index == device.index and gpu.device.total_bytes:
                return device.total_bytes / gpu.device.total_bytes
    return 1.0
