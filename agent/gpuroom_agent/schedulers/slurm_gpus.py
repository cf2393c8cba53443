"""Find the GPUs that Slurm means by the numbers in SLURM_JOB_GPUS."""

from collections.abc import Collection, Mapping

from gpuroom_core.wire.report import MAX_GPUS, Gpu


def gpu_names(variables: Mapping[str, str], numbers_variable: str) -> set[str]:
    """UUIDs and numbers. Numbers in CUDA_VISIBLE_DEVICES are of no use, because they start at 0 in each cgroup."""
    numbers = [part for part in variables.get(numbers_variable, "").split(",")[:MAX_GPUS] if part.isdecimal()]
    visible = variables.get("CUDA_VISIBLE_DEVICES", "").split(",")[:MAX_GPUS]
    uuids = [part for part in visible if part.startswith(("GPU-", "MIG-"))]
    return set(uuids if len(uuids) == len(numbers) else numbers)


class GpuNumbering:
    """Slurm's number is the driver's index, or else the N of /dev/nvidiaN. That depends on its version and gres.conf.

    On most machines the two are the same. Where they differ, the GPUs on which the jobs run show which one is meant.
    """

    def __init__(self) -> None:
        self._uses_minor_numbers = False

    def uuids(self, names: Collection[str], used: set[str], gpus: list[Gpu]) -> list[str]:
        """`used` are the UUIDs of the GPUs on which the job has had a process."""
        devices = [gpu.device for gpu in gpus]
        # Slurm numbers MIG instances in a way of its own, so on a node that has any, only UUIDs count.
        whole = [] if any(device.partitioned for device in devices) else devices
        by_index = {device.uuid for device in whole if str(device.index) in names}
        by_minor = {device.uuid for device in whole if str(device.minor_number) in names}
        if used and (used <= by_index) != (used <= by_minor):
            self._uses_minor_numbers = used <= by_minor
        given = (by_minor if self._uses_minor_numbers else by_index) | {
            each.uuid for each in devices if each.uuid in names
        }
        # A gres.conf that leaves out a GPU shifts all numbers, and another job's GPU would then count as idle.
        if used - given and given - used:
            given = used
        return [device.uuid for device in devices if device.uuid in given]
