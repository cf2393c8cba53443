"""Three workers start CUDA at the same moment. Then all ask for 6 GiB at once, and all for 2 GiB."""

import multiprocessing
import time

import torch


def take(size_gib):
    try:
        return torch.empty(size_gib * 2**30, dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return None


def work(barrier, results):
    barrier.wait()
    held = take(6)
    results.put((6, held is not None))
    barrier.wait()
    del held
    torch.cuda.empty_cache()
    deadline = time.monotonic() + 30
    while (held := take(2)) is None and time.monotonic() < deadline:
        time.sleep(0.5)
    results.put((2, held is not None))
    barrier.wait()


context = multiprocessing.get_context("fork")
shared = barrier, results = context.Barrier(3), context.Queue()
for _ in range(3):
    context.Process(target=work, args=shared).start()
got = [results.get(timeout=90) for _ in range(6)]
print(f"6 GiB: {got.count((6, True))}, 2 GiB: {got.count((2, True))}")
