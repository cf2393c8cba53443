"""Set the probe up in this process. Everything else is imported only when there is something to observe."""

from __future__ import annotations

import atexit
import os
import sys

from gpuroom_probe import records
from gpuroom_probe.imports import ImportWatcher
from gpuroom_probe.records import Guard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

    from gpuroom_probe.allocator import AllocatorWatcher

FOLDER_VARIABLE = "GPUROOM_PROBE_DIR"
SNAPSHOT_VARIABLE = "GPUROOM_PROBE_SNAPSHOT_DIR"
LIMITS_VARIABLE = "GPUROOM_PROBE_LIMITS"

_allocator: AllocatorWatcher | None = None


def install_for_run() -> None:
    folder = os.environ[FOLDER_VARIABLE]

    def write(record: records.Record) -> None:
        from gpuroom_probe.record_files import write_record

        write_record(folder, record)

    if not is_installed():
        install(write)
        if LIMITS_VARIABLE in os.environ:
            from gpuroom_probe.xla_limits import limit_jax, limit_tensorflow

            ImportWatcher({"jaxlib.xla_client": limit_jax, "tensorflow.python.eager.context": limit_tensorflow}).start()
            records.send("loaded")


def is_installed() -> bool:
    return bool(records.listeners)


def install(listener: Callable[[records.Record], None]) -> None:
    first = not is_installed()
    records.listeners.append(listener)
    if first:
        # Python stores an uncaught exception in `sys.last_value`. Reading it at exit works even if the job has replaced
        # `sys.excepthook`, as rich, wandb and torch.distributed do.
        atexit.register(lambda: report_end(vars(sys).get("last_value")))
        watched = {"torch": _watch_torch, "threading": _watch_threads, "multiprocessing.process": _watch_workers}
        ImportWatcher(watched).start()


def report_end(error: BaseException | None) -> None:
    with Guard("reporting the end"):
        if _allocator:
            _allocator.stop()
    if error is not None:
        report_error(error, uncaught=True)


def report_error(error: BaseException, *, uncaught: bool) -> None:
    """`uncaught` means that the error ends the process or the notebook cell, and not only one thread."""
    with Guard("sampling PyTorch's allocator"):
        if _allocator:
            _allocator.send_samples()
    with Guard("reading an exception"):
        from gpuroom_probe.errors import describe_chain

        chain = describe_chain(error)
        if chain:
            records.send("error", chain=chain, uncaught=uncaught)


def _watch_torch(torch: Any) -> None:
    global _allocator
    from gpuroom_probe.allocator import AllocatorWatcher

    limit = None
    # Both wait until the job starts CUDA. An earlier start would break forks and changes of CUDA_VISIBLE_DEVICES.
    if LIMITS_VARIABLE in os.environ and FOLDER_VARIABLE in os.environ:
        from gpuroom_probe.allocator_limit import AllocatorLimit

        limit = AllocatorLimit(torch, os.environ[FOLDER_VARIABLE])
        torch.cuda._lazy_call(limit.start)
    _allocator = AllocatorWatcher(torch, os.environ.get(SNAPSHOT_VARIABLE), limit.adjust if limit else None)
    torch.cuda._lazy_call(_allocator.start)


def _watch_threads(threading: Any) -> None:
    earlier_hook = threading.excepthook

    def excepthook(details: Any) -> None:
        with Guard("reading an exception"):
            report_error(details.exc_value, uncaught=False)
        earlier_hook(details)

    threading.excepthook = excepthook


def _watch_workers(process_module: Any) -> None:
    from gpuroom_probe.workers import watch_workers

    watch_workers(process_module, report_end)
