"""`run --limit`, outside the job: work out the sizes, help the probe, and say when the job is not capped."""

import contextlib
import time
from pathlib import Path

from gpuroom.launch.selection import Selection
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.postmortem.case import Case
from gpuroom_core.postmortem.run_limit import NOT_CAPPED, has_met_limit
from gpuroom_core.units import Size
from gpuroom_core.wire.probe import CapRecord, CapState, LoadedRecord
from gpuroom_core.wire.report import Gpu, Process
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_probe.limits import DRIVER_FILE, SHARES_FOLDER

# A framework is capped before it takes memory. If the job has been on the GPU for this long, no cap will come.
_CAP_EXPECTED_S = 5.0


def limits_of(selection: Selection, size: Size | None, *, is_exclusive: bool) -> dict[str, tuple[int, int]]:
    """For each entry of CUDA_VISIBLE_DEVICES, the limit and the GPU's usable size. It says why if there are none."""
    if size is None:
        if not is_exclusive:  # A job that has its GPUs to itself can harm no other.
            _warn("The job is not capped, because it has no --mem.")
        return {}
    limits = {}
    for name, gpu in zip(selection.given_gpus(), selection.answer.gpus, strict=True):
        if not gpu.total_bytes:
            _warn(f"The job is not capped, because the driver gives no size for GPU {gpu.label}.")
            return {}
        usable_bytes = gpu.total_bytes - (gpu.reserved_bytes or 0)
        limits[name] = min(size.bytes_on(gpu.total_bytes), usable_bytes), usable_bytes
    return limits


class JobLimit:
    def __init__(
        self, selection: Selection, limits: dict[str, tuple[int, int]], folder: Path | None, *, own_jax_share: bool
    ) -> None:
        """`folder` is the probe's, or None if there is no probe."""
        self._limits, self._folder = limits, folder
        self._names = {uuid: name for name, (_, uuid) in selection.given_gpus().items()}
        self._caps: dict[str, CapState] = {}
        # JAX reads its share from a variable, so it is capped even where the probe is not loaded.
        self._assumed_caps: dict[str, CapState] = {} if own_jax_share else {"JAX": "capped"}
        self._probe_was_loaded = False
        self._listed: dict[str, str] = {}
        self._said: set[str] = set()
        if folder:
            with contextlib.suppress(OSError):  # Each process then keeps to the limit by itself.
                (folder / SHARES_FOLDER).mkdir()
        else:
            jax = "Nor is JAX, because you have set its share yourself." if own_jax_share else "Only JAX is."
            self._say_once("no_probe", f"Without the probe, PyTorch and TensorFlow are not capped. {jax}")

    def add(self, record: LoadedRecord | CapRecord) -> None:
        self._probe_was_loaded = True
        if isinstance(record, LoadedRecord):
            return
        self._caps = self._caps | {record.framework: record.state}
        if record.state == "lowered":
            text = f"The job asked {record.framework} for a larger share of the GPU than its --mem. It keeps to --mem."
            self._say_once("lowered", text)
        elif record.state in NOT_CAPPED:
            self._say_not_capped(record.state, f" {record.framework}: {record.error}" if record.error else "")

    def observe(self, gpu: Gpu, processes: list[Process]) -> None:
        """Takes the job's processes on one GPU, as the driver lists them."""
        if (name := self._names.get(gpu.device.uuid)) is None:
            return
        self._tell_probe(name, processes)
        if max(process.age_s for process in processes) > _CAP_EXPECTED_S and (code := self._why_not_capped()):
            self._say_not_capped(code)

    def add_facts(self, facts: RunFacts, case: Case) -> None:
        """Call it once the job has ended."""
        failed_on = next(
            (self._names.get(gpu.device.uuid) for gpu in case.gpus if gpu.device.label == case.gpu_label), None
        )
        facts.limit_bytes, usable_bytes = self._limits.get(failed_on or "", min(self._limits.values()))
        facts.met_limit = has_met_limit(case, self._assumed_caps | self._caps, facts.limit_bytes, usable_bytes)
        facts.not_capped = None if facts.met_limit else self._why_not_capped()
        if facts.not_capped:
            self._say_not_capped(facts.not_capped)

    def _why_not_capped(self) -> str | None:
        if self._caps:
            return next((state for state in self._caps.values() if state in NOT_CAPPED), None)
        return "no_probe" if not self._folder else "no_framework" if self._probe_was_loaded else "probe_not_loaded"

    def _tell_probe(self, name: str, processes: list[Process]) -> None:
        """Only the driver knows how much a process holds outside PyTorch's allocator."""
        if self._folder is None or "PyTorch" not in self._caps:
            return
        now, draft = time.monotonic(), self._folder / f"{DRIVER_FILE}.draft"
        self._listed[name] = "".join(
            f"{now} {p.identity.pid} {name} {p.used_bytes}\n" for p in processes if p.used_bytes
        )
        with contextlib.suppress(OSError):  # The probe then keeps its estimate.
            draft.write_text("".join(self._listed.values()))
            draft.replace(self._folder / DRIVER_FILE)

    def _say_not_capped(self, code: str, detail: str = "") -> None:
        self._say_once(code, f"The job is not capped: {NOT_CAPPED[code]}.{detail}")

    def _say_once(self, subject: str, text: str) -> None:
        if subject not in self._said:
            self._said.add(subject)
            _warn(text)


def _warn(text: str) -> None:
    print_stderr(f"warning: --limit: {text}")
