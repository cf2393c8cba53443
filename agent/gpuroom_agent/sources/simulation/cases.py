"""The demo's cluster: five public out-of-memory reports, each on a node of its own, and two ordinary nodes.

Second 0 is when the demo starts. Jobs that die start again, so there is always one running and one that has ended.
"""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache

from gpuroom_agent.sources.simulation.slurm_node import slurm_node
from gpuroom_agent.sources.simulation.source import Script, SimulatedGpu, SimulatedProcess
from gpuroom_core.units import HOUR_S, MINUTE_S
from gpuroom_core.wire.report import Identity

_TITAN = ("GeForce GTX TITAN X", 12189)
_LONG_AGO_S = 9 * HOUR_S


@lru_cache(maxsize=256)
def _python(pid: int, user: str, arguments: str) -> Identity:
    return Identity(pid, user, "python", f"python {arguments}")


def _repeated(
    pid: int, user: str, arguments: str, curve: Callable[[float], float], times_s: tuple[int, int, int]
) -> Script:
    """`times_s` is the job's life, the pause before it starts again, and its age at second 0."""
    life_s, pause_s, age_at_zero_s = times_s

    def script(at: float) -> Iterator[SimulatedProcess]:
        run, age_s = divmod(at + age_at_zero_s, life_s + pause_s)
        if age_s < life_s:
            yield SimulatedProcess(_python(pid + int(run) % 1000, user, arguments), curve(age_s), age_s=age_s)

    return script


def _empty(_: float) -> Iterator[SimulatedProcess]:
    yield from ()


def crowded_gpu0() -> list[SimulatedGpu]:
    """MXNet 10625: gpu0 holds 12,097 MiB, some of it a context that a job on GPU 1 opened there."""

    def gpu0(at: float) -> Iterator[SimulatedProcess]:
        used_mib = 11100 if 200 < at % 240 < 206 else 11790  # it frees a little between epochs
        yield SimulatedProcess(
            _python(4100, "sim-vision", "train_imagenet.py --gpus 0"), used_mib, age_s=at + _LONG_AGO_S
        )
        yield SimulatedProcess(
            _python(4101, "sim-speech", "finetune.py --gpu 1"), 307, busy=False, age_s=at + _LONG_AGO_S
        )

    def other(index: int) -> Script:
        identity = _python(4100 + index, "sim-speech", f"finetune.py --gpu {index}")
        # These jobs mostly wait for data, so their utilisation is usually 0%.
        return lambda at: [SimulatedProcess(identity, 4220, busy=at % MINUTE_S > 45, age_s=at + _LONG_AGO_S)]

    return [SimulatedGpu(*_TITAN, gpu0), *(SimulatedGpu(*_TITAN, other(index)) for index in (1, 2, 3))]


def slow_climb() -> list[SimulatedGpu]:
    """MXNet 16803: memory rises during training until the GPU is full."""
    life_s = 45 * MINUTE_S

    def curve(age_s: float) -> float:
        return min(6070, 1500 + 4570 * age_s / life_s + 12 * math.sin(age_s / 3))

    script = _repeated(52000, "sim-vision", "train_yolo.py --batch-size 8", curve, (life_s, 120, 31 * MINUTE_S))
    return [SimulatedGpu("GeForce GTX 1060 6GB", 6078, script)]


def late_spike() -> list[SimulatedGpu]:
    """Detectron: steady for thousands of iterations, then a jump that lasts under a second."""
    life_s = 25 * MINUTE_S

    def curve(age_s: float) -> float:
        return 16210 if age_s > life_s - 0.6 else min(9200, 600 + 400 * age_s) + 20 * math.sin(age_s)

    script = _repeated(63000, "sim-detect", "train_net.py --cfg mask_rcnn.yaml", curve, (life_s, 60, life_s - 90))
    return [SimulatedGpu("Tesla P100-PCIE-16GB", 16276, script), SimulatedGpu("Tesla P100-PCIE-16GB", 16276, _empty)]


def wide_swings() -> list[SimulatedGpu]:
    """FCN8: between 4 and 11.5 GB, all through training."""
    identity = _python(7400, "sim-segment", "train_fcn8.py")

    def script(at: float) -> Iterator[SimulatedProcess]:
        yield SimulatedProcess(
            identity, 11500 if at % 24 < 7 else 7600 if at % 24 < 12 else 4000, age_s=at + _LONG_AGO_S
        )

    return [SimulatedGpu(*_TITAN, script)]


def climb_or_explosion() -> list[SimulatedGpu]:
    """mx-rcnn: one run bursts at a change of phase, and another hangs there."""
    life_s = 18 * MINUTE_S

    def curve(age_s: float) -> float:
        return min(12150, 3300 + 3000 * max(0.0, age_s - life_s + 4))

    def hung(at: float) -> Iterator[SimulatedProcess]:
        identity = _python(8600, "sim-detect", "train_alternate.py --seed 2")
        yield SimulatedProcess(identity, 7400, busy=at < -80 * MINUTE_S, age_s=at + _LONG_AGO_S)

    bursting = _repeated(85000, "sim-detect", "train_alternate.py --seed 1", curve, (life_s, 180, 6 * MINUTE_S))
    return [SimulatedGpu(*_TITAN, bursting), SimulatedGpu(*_TITAN, hung)]


def ordinary() -> list[SimulatedGpu]:
    def steady(pid: int, user: str, arguments: str, peak_mib: int, times_s: tuple[int, int, int]) -> Script:
        return _repeated(pid, user, arguments, lambda age_s: min(peak_mib, 500 + peak_mib * age_s / 20), times_s)

    def both(first: Script, second: Script) -> Script:
        return lambda at: [*first(at), *second(at)]

    scripts = [
        steady(91000, "sim-language", "-m vllm.entrypoints.openai.api_server", 74200, (40 * HOUR_S, 60, 5 * HOUR_S)),
        steady(92000, "sim-language", "pretrain.py --rank 0", 61000, (8 * HOUR_S, 60, HOUR_S)),
        steady(93000, "sim-language", "pretrain.py --rank 1", 61000, (8 * HOUR_S, 60, HOUR_S)),
        both(
            steady(94000, "sim-vision", "sweep.py --lr 3e-4", 18500, (1300, 200, 500)),
            steady(95000, "sim-speech", "evaluate.py", 23000, (2100, 400, 900)),
        ),
        steady(96000, "sim-segment", "train_unet.py", 33000, (3000, 900, 700)),
        _empty,
        _empty,
        _empty,
    ]
    return [
        SimulatedGpu("NVIDIA A100-SXM4-80GB", 81920, script, index // 4 * 4) for index, script in enumerate(scripts)
    ]


CLUSTER: dict[str, Callable[[], list[SimulatedGpu]]] = {
    "sim-crowded-gpu0": crowded_gpu0,
    "sim-slow-climb": slow_climb,
    "sim-late-spike": late_spike,
    "sim-wide-swings": wide_swings,
    "sim-climb-or-burst": climb_or_explosion,
    "sim-a100": ordinary,
    "sim-slurm": slurm_node,
}
# Only the jobs of the five cases fail.
EXIT_STATUSES = {name: int(make_gpus not in (ordinary, slurm_node)) for name, make_gpus in CLUSTER.items()}
