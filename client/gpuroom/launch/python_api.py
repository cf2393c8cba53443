"""The Python API."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import structs

from gpuroom.config.loading import load_config
from gpuroom.launch.claim_renewer import ClaimRenewer
from gpuroom.launch.selection import GpuSelector, Selection, SelectionOptions
from gpuroom.launch.visibility import VisibleGpuQuery
from gpuroom.terminal.messages import print_stderr
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.claims import parse_request
from gpuroom_core.units import MAX_DURATION_S, parse_duration_s
from gpuroom_core.wire.report import MAX_GPUS

# The last `pick` and its options. A notebook cell that runs again must not be limited to the GPUs that it chose before.
_last_pick: tuple[Selection, SelectionOptions] | None = None


@dataclass(frozen=True)
class Placement:
    """The GPUs chosen. `str()` of it is the value of CUDA_VISIBLE_DEVICES."""

    node: str
    indices: tuple[int, ...]
    uuids: tuple[str | None, ...]
    cuda_visible_devices: str
    reasons: tuple[str, ...]

    def __str__(self) -> str:
        return self.cuda_visible_devices


def pick(
    mem: str | None = None,
    n: int = 1,
    *,
    model: str | None = None,
    pack: bool = False,
    exclusive: bool = False,
    wait: bool | float | str = False,
) -> Placement:
    """Choose `n` GPUs with `mem` of room each, claim them for 60 s, and set this process's environment to them.

    `wait` is True, a number of seconds, or a duration such as "10m". Raises NoRoom if nothing fits.
    """
    options = _options(mem, n, model, pack, exclusive, wait)
    selection = _select(options, lasts_with_job=False, stack_level=3)
    _apply_selection(selection, options)
    return _placement(selection)


@contextlib.contextmanager
def claim(
    mem: str | None = None,
    n: int = 1,
    *,
    model: str | None = None,
    pack: bool = False,
    exclusive: bool = False,
    wait: bool | float | str = False,
) -> Iterator[Placement]:
    """Like `pick`, but the claim lasts until the block ends, and the environment is then restored."""
    selection = _select(_options(mem, n, model, pack, exclusive, wait), lasts_with_job=True, stack_level=4)
    before = {name: os.environ.get(name) for name in selection.environment()}
    os.environ.update(selection.environment())
    renewer = ClaimRenewer(selection)
    try:
        yield _placement(selection)
    finally:
        renewer.finish()
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def _options(
    mem: str | None, n: int, model: str | None, pack: bool, exclusive: bool, wait: bool | float | str
) -> SelectionOptions:
    if not isinstance(n, int) or not 1 <= n <= MAX_GPUS:
        raise GpuroomError(f"`n` must be a whole number from 1 to {MAX_GPUS}.")
    wait_s = MAX_DURATION_S if wait is True else parse_duration_s(wait) if isinstance(wait, str) else float(wait)
    options = SelectionOptions.of(
        mem=mem, count=n, model=model, pack=pack, exclusive=exclusive, as_uuids=False, wait=wait_s
    )
    parse_request(options.request)  # Validate the size before any request is sent.
    return options


def _select(options: SelectionOptions, *, lasts_with_job: bool, stack_level: int) -> Selection:
    if _cuda_has_started():
        message = "CUDA has already started in this process, so it will ignore this choice. Call gpuroom before it."
        warnings.warn(message, RuntimeWarning, stacklevel=stack_level)
    options.tie_to_this_process(lasts_with_job=lasts_with_job)
    selector = GpuSelector(load_config(), VisibleGpuQuery())
    if not _last_pick or _last_pick[0].visible != options.inherited:
        return selector.select(options)
    last, last_options = _last_pick
    options.inherited = last_options.inherited
    last.release()  # Otherwise its claim would reduce the room for this request.
    try:
        return selector.select(options)
    except (GpuroomError, KeyboardInterrupt):
        if last.is_ours:
            _reclaim(selector, last, last_options)
        raise


def _reclaim(selector: GpuSelector, selection: Selection, options: SelectionOptions) -> None:
    """After a failed `pick`, the environment still names the previous GPUs, so claim them again."""
    try:
        _apply_selection(selector.select(structs.replace(options, inherited=selection.visible, wait_s=None)), options)
    except GpuroomError:
        print_stderr(
            f"warning: CUDA_VISIBLE_DEVICES is still {selection.visible}, but that room could not be claimed again."
        )


def _apply_selection(selection: Selection, options: SelectionOptions) -> None:
    global _last_pick
    _last_pick = selection, options
    os.environ.update(selection.environment())


def _placement(selection: Selection) -> Placement:
    answer = selection.answer
    uuids = tuple(gpu.uuid for gpu in answer.gpus)
    return Placement(answer.node or "", tuple(selection.numbers), uuids, selection.visible, tuple(answer.reasons))


def _cuda_has_started() -> bool:
    with contextlib.suppress(KeyError, AttributeError):
        if sys.modules["torch"].cuda.is_initialized():
            return True
    # CUDA opens this device when it starts, whichever framework starts it. NVML does not.
    with contextlib.suppress(OSError):
        return any(os.path.realpath(entry.path) == "/dev/nvidia-uvm" for entry in os.scandir("/proc/self/fd"))
    return False
