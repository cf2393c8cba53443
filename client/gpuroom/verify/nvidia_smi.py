"""Compare gpuroom's readings with those of nvidia-smi."""

import contextlib
import csv
import shutil
from collections.abc import Iterator, Sequence

from gpuroom.verify.check import Check, gpu_list, mib
from gpuroom.verify.child import Child
from gpuroom.verify.recorder import Recorder
from gpuroom_agent.drivers.nvidia.limits import START_S
from gpuroom_core.text import counted
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import MAX_PROCESSES_PER_GPU, Gpu

# nvidia-smi rounds to whole MiB, and a process that opens the driver can itself take a few.
_TOLERANCE_BYTES = 8 * MIB
_MAX_DIFFERENCES = 4
_LISTED_WITHIN_S = 7


def compare_with_nvidia_smi(recorder: Recorder) -> Iterator[Check]:
    """Memory can move meanwhile. So used memory and processes are compared only on a GPU whose memory stood still."""
    if (program := shutil.which("nvidia-smi")) is None:
        yield Check("skip", "nvidia-smi", "it is not installed, so nothing was compared with it.")
        return
    began_at = recorder.now()
    recorder.wait_until(lambda: all(each.at >= began_at for each in recorder.lists.values()), _LISTED_WITHIN_S)
    rows = _query(recorder, program, "gpu", "index", "uuid", "memory.total", "memory.used")
    # Drivers before 510 do not know this field, and refuse the whole query.
    reserves = dict(_query(recorder, program, "gpu", "uuid", "memory.reserved"))
    apps = _query(recorder, program, "compute-apps", "gpu_uuid", "pid", "used_gpu_memory")
    recorder.catch_up()
    if not rows:
        yield Check("FAIL", "nvidia-smi", "it lists no GPU or does not answer. Run it to see its error.")
        return
    all_gpus = recorder.gpus()
    gpus = {gpu.device.uuid: gpu for gpu in all_gpus if gpu.device.mig_index is None}
    differences = [f"it lists {len(rows)} GPUs and gpuroom lists {len(gpus)}"] if len(rows) != len(gpus) else []
    moving, compared_processes = [], 0
    for index, uuid, total, used in rows:
        if (gpu := gpus.get(uuid)) is None or str(gpu.device.index) != index:
            differences.append(f"its GPU {index[:3]} is {f'GPU {gpu.device.index}' if gpu else 'missing'} in gpuroom")
            continue
        # nvidia-smi gives the processes of MIG instances to their parent, which gpuroom may not be allowed to read.
        parts = [part for part in all_gpus if part.device.index == gpu.device.index]
        if all(_stood_still(recorder, part, began_at) for part in parts):
            own_apps = [(int(pid), _bytes(size)) for on, pid, size in apps if on == uuid and pid.isdecimal()]
            compared_processes += len(own_apps)
            differences += _process_differences(parts, own_apps)
        else:
            moving.append(index)
        used_bytes = None if index in moving else _bytes(used)
        differences += _memory_differences(gpu, _bytes(total), _bytes(reserves.get(uuid)), used_bytes)
    if differences:
        more = f"; and {len(differences) - _MAX_DIFFERENCES} more" if len(differences) > _MAX_DIFFERENCES else ""
        yield Check("FAIL", "nvidia-smi", f"{'; '.join(differences[:_MAX_DIFFERENCES])}{more}.")
    else:
        compared = f"{counted(len(rows), 'GPU')}, and on the sizes of {compared_processes} of their processes"
        yield Check("ok", "nvidia-smi", f"it agrees on the order and memory of {compared}.")
    if moving:
        yield Check("note", "nvidia-smi", f"used memory was not compared on {gpu_list(moving)}, where it was changing.")


def _stood_still(recorder: Recorder, gpu: Gpu, since: float) -> bool:
    samples = recorder.used_bytes(gpu.device.uuid, since) or [0]
    return max(samples) - min(samples) <= _TOLERANCE_BYTES


def _memory_differences(
    gpu: Gpu, total_bytes: int | None, reserved_bytes: int | None, used_bytes: int | None
) -> Iterator[str]:
    device = gpu.device
    sizes = {"the total": (device.total_bytes, total_bytes), "used memory": (gpu.used_bytes, used_bytes)}
    if device.reserved_bytes is not None:
        sizes["the reserve"] = device.reserved_bytes, reserved_bytes
    elif used_bytes is not None:  # Under version 1 of the memory call, gpuroom's figure includes the reserve.
        sizes["used memory"] = gpu.used_bytes, used_bytes + (reserved_bytes or 0)
    for name, (ours, theirs) in sizes.items():
        if _differ(ours, theirs):
            yield f"{name} of GPU {device.index} is {mib(theirs)} there and {mib(ours)} in gpuroom"


def _process_differences(parts: Sequence[Gpu], apps: Sequence[tuple[int, int | None]]) -> Iterator[str]:
    index, listed = parts[0].device.index, {each.identity.pid: each for part in parts for each in part.processes or ()}
    for pid, size_bytes in apps:
        if (process := listed.get(pid)) is None:
            if len(listed) < MAX_PROCESSES_PER_GPU:
                yield f"gpuroom lacks a process of {mib(size_bytes)} on GPU {index}"
        elif not process.mps_server and _differ(process.used_bytes, size_bytes):
            yield f"a process on GPU {index} has {mib(size_bytes)} there and {mib(process.used_bytes)} in gpuroom"


def _differ(our_bytes: int | None, their_bytes: int | None) -> bool:
    return their_bytes is not None and (our_bytes is None or abs(our_bytes - their_bytes) > _TOLERANCE_BYTES)


def _bytes(text: str | None) -> int | None:
    """None for `[N/A]`, `[Insufficient Permissions]` and the like."""
    return int(text) * MIB if text and text.isdecimal() else None


def _query(recorder: Recorder, program: str, what: str, *fields: str) -> list[list[str]]:
    """Lines with another number of fields are messages, and are left out."""
    command, lines = [program, f"--query-{what}={','.join(fields)}", "--format=csv,noheader,nounits"], []
    with contextlib.suppress(OSError), contextlib.closing(Child(command)) as child:
        while (line := recorder.read_line(child, START_S)) is not None:
            lines.append(line.strip())
    return [row for row in csv.reader(lines, skipinitialspace=True) if len(row) == len(fields)]
