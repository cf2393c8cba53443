"""Sample PyTorch's allocator, and inspect the job each time that the allocator runs out of memory."""

from __future__ import annotations

import gc
import os
import sys
from _thread import allocate_lock, get_ident, start_new_thread
from time import monotonic, sleep
from types import FrameType
from typing import Any, Callable

from gpuroom_probe.frames import is_safe_to_read, is_user_frame, module_name, stack_of, user_line
from gpuroom_probe.holders import find_holders
from gpuroom_probe.records import Guard, send
from gpuroom_probe.search_budget import SearchBudget
from gpuroom_probe.visible_gpus import visible_as

_SAMPLE_EVERY_S, _SAMPLES_PER_RECORD = 0.1, 10
_INSPECTION_TIMEOUT_S, _RETURN_S = 30.0, 0.5
_SNAPSHOT_EVENTS = 100_000


class AllocatorWatcher:
    """Its threads come from `_thread`, so a job that lists or joins all `threading` threads does not see them."""

    def __init__(self, torch: Any, snapshot_folder: str | None, after_sample: Callable[[], None] | None) -> None:
        self._torch, self._snapshot_folder, self._after_sample = torch, snapshot_folder, after_sample
        self._pid: int | None = None  # of the process that has started CUDA, which a forked child must not use
        self._samples: dict[int, list[list[float]]] = {}  # for each GPU that the job has used
        self._has_snapshot = False
        self._running, self._sampler_is_alive = allocate_lock(), allocate_lock()
        self._sampling, self._inspecting = allocate_lock(), allocate_lock()

    def start(self) -> None:
        with Guard("attaching to PyTorch's allocator"):
            cuda = self._torch.cuda
            # Reading another allocator's figures makes CUDA calls, which would break the capture of a CUDA graph.
            if hasattr(cuda, "get_allocator_backend") and cuda.get_allocator_backend() != "native":
                raise NotImplementedError(f"the backend {cuda.get_allocator_backend()} is not supported")
            self._gpu_count = self._torch._C._cuda_getDeviceCount()
            self._pid, self._budget = os.getpid(), SearchBudget(monotonic())
            self._running.acquire()
            start_new_thread(self._sample_until_stopped, ())
            self._torch._C._cuda_attach_out_of_memory_observer(self._on_oom)
        if self._snapshot_folder:
            with Guard("recording PyTorch's memory history"):
                self._torch.cuda.memory._record_memory_history(max_entries=_SNAPSHOT_EVENTS, stacks="python")

    def stop(self) -> None:
        if self._pid != os.getpid():
            return
        self._running.release()
        self._sampler_is_alive.acquire(timeout=_RETURN_S)  # It may be in the middle of a record.
        # Python ends daemon threads by force as it exits, which aborts the process if one is inside PyTorch's C++ code.
        # A thread that waits for an inspection is, so let the inspection end and give that thread time to return.
        if self._inspecting.locked() and self._inspecting.acquire(timeout=_INSPECTION_TIMEOUT_S):
            self._inspecting.release()
            sleep(_RETURN_S)
        with Guard("sampling PyTorch's allocator"):
            self.send_samples()
        self._pid = None
        if not self._has_snapshot:
            self._write_snapshot()

    def send_samples(self) -> None:
        if self._pid != os.getpid():
            return
        with self._sampling:
            for gpu in range(self._gpu_count):
                self._sample(gpu)
            for gpu, samples in self._samples.items():
                send("memory", gpu=gpu, visible_as=visible_as(gpu), samples=samples)
                self._samples[gpu] = []

    def _sample_until_stopped(self) -> None:
        with self._sampler_is_alive, Guard("sampling PyTorch's allocator"):
            while True:
                for _ in range(_SAMPLES_PER_RECORD - 1):
                    with self._sampling:
                        for gpu in list(self._samples) or range(self._gpu_count):
                            self._sample(gpu)
                    if self._after_sample:
                        self._after_sample()
                    if self._running.acquire(timeout=_SAMPLE_EVERY_S):
                        return
                self.send_samples()

    def _sample(self, gpu: int) -> None:
        sample = self._read(gpu)
        if gpu in self._samples or sample[2]:
            self._samples.setdefault(gpu, []).append(sample)

    def _read(self, gpu: int) -> list[float]:
        """The fields of `AllocatorSample`, in their order."""
        stats = self._torch._C._cuda_memoryStats(gpu)
        allocated, counts = stats["allocated_bytes"]["all"], stats["allocation"]["all"]
        reserved_bytes = stats["reserved_bytes"]["all"]["current"]
        return [
            monotonic(),
            allocated["current"],
            reserved_bytes,
            allocated["peak"],
            counts["allocated"],
            counts["current"],
        ]

    def _on_oom(self, *figures: int) -> None:
        """The job's thread only waits. On it, the job's tracer, `torch.compile` or dispatch mode would see our code."""
        done = None
        with Guard("inspecting an OOM"):
            lock = allocate_lock()
            lock.acquire()
            start_new_thread(self._inspect, (get_ident(), lock, figures))
            done = lock
        # The job's signal handlers run during this wait. What they raise is the job's, so it must not be swallowed.
        if done:
            done.acquire(timeout=_INSPECTION_TIMEOUT_S)

    def _inspect(self, thread: int, done: Any, figures: tuple[int, ...]) -> None:
        with self._inspecting:
            # A collection would run the job's finalizers on this thread, and free tensors before they are counted.
            was_collecting = gc.isenabled()
            gc.disable()
            with Guard("inspecting an OOM"):
                if self._pid == os.getpid():
                    self._report_oom(thread, *figures)
            if was_collecting:
                gc.enable()
        done.release()  # Only now, because `_report_oom` has dropped its references to the job's objects.

    def _report_oom(self, thread: int, gpu: int, requested_bytes: int, limit_bytes: int, free_bytes: int) -> None:
        sample = self._read(gpu)
        self.send_samples()
        stacks, allocated_bytes, holders = _stacks_by_relevance(thread), int(sample[1]), None
        location, phase = user_line([(frame, frame.f_lineno) for frame in stacks[0]]), _phase(stacks[0])
        searches = self._budget.allows(str(location), allocated_bytes, monotonic())
        if searches:
            with Guard("finding the variables that hold memory"):
                holders = find_holders(self._torch, gpu, stacks, allocated_bytes)
        send(
            "oom",
            at=sample[0],
            gpu=gpu,
            visible_as=visible_as(gpu),
            sample=sample,
            requested_bytes=requested_bytes,
            limit_bytes=limit_bytes,
            free_bytes=free_bytes,
            total_bytes=self._torch.cuda.get_device_properties(gpu).total_memory,
            torch_version=str.__str__(self._torch.version.__version__),
            location=location,
            phase=phase,
            holders=holders,
        )
        if searches:
            self._write_snapshot()
            self._budget.spend(str(location), allocated_bytes, monotonic() - sample[0])

    def _write_snapshot(self) -> None:
        if self._snapshot_folder:
            with Guard("writing the memory snapshot"):
                path = os.path.join(self._snapshot_folder, f"gpuroom-snapshot-{os.getpid()}.pickle")
                self._torch.cuda.memory._dump_snapshot(path)
                self._has_snapshot = True
                send("snapshot", path=path)


def _stacks_by_relevance(thread: int) -> list[list[FrameType]]:
    """The stack that asked for the memory, then those of the job's other threads."""
    stacks = {
        ident: [frame for frame in stack_of(top) if not module_name(frame).startswith("gpuroom_probe")]
        for ident, top in sys._current_frames().items()
        if ident != get_ident()
    }
    failing = stacks.pop(thread, [])
    if not any(map(is_user_frame, failing)):
        # The backward pass has a thread of its own, for which the thread that called `backward` waits.
        for ident, stack in stacks.items():
            if stack and module_name(stack[-1]).startswith("torch.autograd"):
                failing = stacks.pop(ident) + failing
                break
    return [failing, *filter(is_safe_to_read, stacks.values())]


def _phase(stack: list[FrameType]) -> str | None:
    for frame in reversed(stack):
        module, function = module_name(frame), frame.f_code.co_name
        if module.startswith("torch.autograd") and function in ("backward", "grad"):
            return "backward"
        if module.startswith("torch.optim"):
            return "optimizer"
        if module.startswith("torch.nn.modules") and function in ("_call_impl", "__init__", "_apply"):
            return "forward" if function == "_call_impl" else "loading"
        if module == "torch.serialization":
            return "loading"
    return None
