"""Turn a survey of the driver into lines of the report."""

from collections.abc import Iterator, Sequence
from statistics import median

from gpuroom.verify.check import Check, gpu_list, mib, ok_if, seconds
from gpuroom_agent.drivers.nvidia import errors
from gpuroom_agent.drivers.nvidia.limits import HANG_S, SLOW_START_S, START_S
from gpuroom_agent.drivers.nvidia.survey_facts import GpuFacts, Survey
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import Gpu

_TOLERANCE_BYTES = 8 * MIB


def check_driver(survey: Survey, gpus: Sequence[Gpu]) -> Iterator[Check]:
    yield _start(survey)
    yield _calls(survey)
    yield _memory_calls(survey.gpus)
    numbers = [gpu.minor_number for gpu in survey.gpus]
    order = "equal the indices" if numbers == [gpu.index for gpu in survey.gpus] else f"are {numbers}, by index"
    yield Check("ok", "device files", f"their minor numbers {order.replace('None', 'unknown')}.")
    for name in ("Xids", "recovery advice"):
        failing = [gpu for gpu in survey.gpus if name in gpu.errors]
        yield Check(ok_if(not failing, "note"), name, f"{_failure(failing, name) or 'available'}.")
    yield _samples(survey)
    yield from _mig(survey.gpus)
    yield from _mps(survey.gpus, gpus)


def _start(survey: Survey) -> Check:
    open_s, modes = max((gpu.open_s for gpu in survey.gpus), default=0), {g.has_persistence_mode for g in survey.gpus}
    mode = "on" if modes == {True} else "off" if False in modes else "unknown"
    times = f"nvmlInit took {seconds(survey.init_s)}, and the slowest first handle {seconds(open_s)}"
    text = f"{times} (the limit is {START_S:.0f} s). Persistence mode is {mode}."
    return Check(ok_if(max(survey.init_s, open_s) < SLOW_START_S and mode != "off", "note"), "start", text)


def _calls(survey: Survey) -> Check:
    times = "; ".join(f"{name} {seconds(median(each))}, {seconds(max(each))}" for name, each in survey.calls_s.items())
    longest_s = max(map(max, survey.calls_s.values()), default=0)
    text = f"median and longest, with a process count of {survey.most_processes}: {times}."
    return Check(ok_if(longest_s < HANG_S), "calls", text)


def _memory_calls(gpus: Sequence[GpuFacts]) -> Check:
    for name in ("memory v2", "memory v1"):
        if failure := _failure([gpu for gpu in gpus if name in gpu.errors and not gpu.is_partitioned], name):
            return Check("note", "memory calls", f"{name.removeprefix('memory ')} is {failure}.")
    # Memory can move between the two calls, so the GPU on which they agree best is shown.
    differences = [
        (abs(gpu.used_v1_bytes - gpu.used_v2_bytes - gpu.reserved_bytes), gpu.index, gpu)
        for gpu in gpus
        if gpu.used_v1_bytes is not None and gpu.used_v2_bytes is not None and gpu.reserved_bytes is not None
    ]
    if not differences:
        return Check("skip", "memory calls", "no whole GPU gives its memory.")
    difference_bytes, _, gpu = min(differences)
    newer = f"v2 gives {mib(gpu.used_v2_bytes)} and a reserve of {mib(gpu.reserved_bytes)}"
    text = f"on GPU {gpu.index}, v1 gives {mib(gpu.used_v1_bytes)} used, and {newer}."
    return Check(ok_if(difference_bytes <= _TOLERANCE_BYTES, "note"), "memory calls", text)


def _samples(survey: Survey) -> Check:
    if not survey.samples:
        return Check("note", "samples", "the driver gave no utilisation sample of a process.")
    odd = f"{survey.impossible_samples} were impossible and {survey.unlisted_samples} named no listed process"
    result = ok_if(not (survey.impossible_samples or survey.unlisted_samples), "note")
    return Check(result, "samples", f"of {survey.samples} utilisation samples, {odd}.")


def _mig(gpus: Sequence[GpuFacts]) -> Iterator[Check]:
    for gpu in [gpu for gpu in gpus if gpu.is_partitioned]:
        refused = " and ".join(f"its {name}" for name in ("memory v2", "process list") if name in gpu.errors)
        answer = f"refuses {refused}, so only its instances are read" if refused else "gives its memory and processes"
        yield Check("ok", "MIG", f"for this account, the parent GPU {gpu.index} {answer}.")


def _mps(facts: Sequence[GpuFacts], gpus: Sequence[Gpu]) -> Iterator[Check]:
    all_servers = {process.identity.pid for gpu in gpus for process in gpu.processes or () if process.mps_server}
    for gpu in facts:
        servers, clients = all_servers & set(gpu.listed_bytes), set(gpu.pids.get("MPSCompute", ())) - all_servers
        if servers or clients:
            roles = [_describe_role(gpu, "the server", servers), _describe_role(gpu, "the clients", clients)]
            yield Check("note", "MPS", f"GPU {gpu.index} uses {mib(gpu.used_v2_bytes)}; {'; '.join(roles)}.")


def _describe_role(gpu: GpuFacts, role: str, pids: set[int]) -> str:
    lists = " and ".join(kind for kind, listed in gpu.pids.items() if pids.intersection(listed))
    if not lists:
        return f"{role}: in no list"
    size = mib(sum(gpu.listed_bytes.get(pid, 0) for pid in pids))
    return f"{role}: {size}, listed as {lists}, {'with' if pids & gpu.sampled_pids else 'without'} samples"


def _failure(failing: Sequence[GpuFacts], name: str) -> str | None:
    if not failing:
        return None
    return f"not available on {gpu_list(gpu.index for gpu in failing)}: {_sentence(failing[0].errors[name])}"


def _sentence(code: int | None) -> str:
    return "an answer that pynvml cannot read" if code is None else errors.fault_of_code(code).sentence
