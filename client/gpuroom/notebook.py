"""The Python API."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import structs

from gpuroom.config.loading import load_config
from gpuroom.launch.booking import Booker, Booking, Order
from gpuroom.launch.keeper import Keeper
from gpuroom.launch.visibility import Census
from gpuroom.messages import say
from gpuroom_core.errors import GpuroomError
from gpuroom_core.placement.claims import PICK_TTL_S, RUN_TTL_S
from gpuroom_core.report import MAX_GPUS
from gpuroom_core.units import MAX_DURATION_S, parse_duration_s

# The last `pick`, and what it asked for: a cell that is run again must be free to choose anew.
_last_pick: tuple[Booking, Order] | None = None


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
    order = _order(mem, n, model, pack, exclusive, wait)
    booking = _book(order, PICK_TTL_S, stack_level=3)
    _adopt(booking, order)
    return _placement(booking)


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
    """As `pick`, but the room is held until the block ends, and the environment is then put back."""
    booking = _book(_order(mem, n, model, pack, exclusive, wait), RUN_TTL_S, stack_level=4)
    before = {name: os.environ.get(name) for name in booking.environment()}
    os.environ.update(booking.environment())
    keeper = Keeper(booking, say)
    try:
        yield _placement(booking)
    finally:
        keeper.finish()
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


def _order(mem: str | None, n: int, model: str | None, pack: bool, exclusive: bool, wait: bool | float | str) -> Order:
    if not isinstance(n, int) or not 1 <= n <= MAX_GPUS:
        raise GpuroomError(f"`n` must be a whole number from 1 to {MAX_GPUS}.")
    wait_s = MAX_DURATION_S if wait is True else parse_duration_s(wait) if isinstance(wait, str) else float(wait)
    order = Order.of(mem=mem, count=n, model=model, pack=pack, exclusive=exclusive, as_uuids=False, wait=wait_s)
    order.request.wish()  # so that a bad size is named before anything is asked
    return order


def _book(order: Order, ttl_s: float, stack_level: int) -> Booking:
    if _cuda_has_started():
        message = "CUDA has already started in this process, so it will ignore this choice. Call gpuroom before it."
        warnings.warn(message, RuntimeWarning, stacklevel=stack_level)
    order.here_only, order.request.pid, order.request.ttl_seconds = True, os.getpid(), ttl_s
    booker = Booker(load_config(), say, Census())
    if not _last_pick or _last_pick[0].visible != order.inherited:
        return booker.book(order)
    last, last_order = _last_pick
    order.inherited = last_order.inherited
    last.release()  # or its room would count against this request
    try:
        return booker.book(order)
    except (GpuroomError, KeyboardInterrupt):
        if last.is_ours:
            _take_back(booker, last, last_order)
        raise


def _take_back(booker: Booker, booking: Booking, order: Order) -> None:
    """The environment still names these GPUs, so their room must be held again."""
    try:
        _adopt(booker.book(structs.replace(order, inherited=booking.visible, wait_s=None)), order)
    except GpuroomError:
        say(f"warning: CUDA_VISIBLE_DEVICES is still {booking.visible}, but that room could not be claimed again.")


def _adopt(booking: Booking, order: Order) -> None:
    global _last_pick
    _last_pick = booking, order
    os.environ.update(booking.environment())


def _placement(booking: Booking) -> Placement:
    answer = booking.answer
    uuids = tuple(gpu.uuid for gpu in answer.gpus)
    return Placement(answer.node or "", tuple(booking.numbers), uuids, booking.visible, tuple(answer.reasons))


def _cuda_has_started() -> bool:
    with contextlib.suppress(KeyError, AttributeError):
        if sys.modules["torch"].cuda.is_initialized():
            return True
    # CUDA opens this device when it starts, whichever framework starts it. NVML does not.
    with contextlib.suppress(OSError):
        return any(os.path.realpath(entry.path) == "/dev/nvidia-uvm" for entry in os.scandir("/proc/self/fd"))
    return False
