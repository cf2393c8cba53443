"""Under `--mem 8G --limit`, it checks what its allocator may take as its own cap and a second process come and go."""

import multiprocessing
import time

import torch

GIB = 2**30


def fits(size_gib):
    try:
        torch.empty(int(size_gib * GIB), dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        return False
    finally:
        torch.cuda.empty_cache()
    return True


def wait_until(check):
    deadline = time.monotonic() + 60
    while not check():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def hold(may_start, has_started, may_end):
    may_start.wait()
    held = torch.empty(4 * GIB, dtype=torch.uint8, device="cuda")
    has_started.set()
    may_end.wait()
    del held


# A process cannot fork once it has started CUDA.
context = multiprocessing.get_context("fork")
events = may_start, has_started, may_end = [context.Event() for _ in range(3)]
worker = context.Process(target=hold, args=events, daemon=True)
worker.start()

assert (fits(7.4), fits(7.7)) == (True, False), "the CUDA context counts"
torch.cuda.set_per_process_memory_fraction(0.1)
assert (fits(2), fits(3)) == (True, False), "a lower cap of the job's own counts"
torch.cuda.set_per_process_memory_fraction(1.0)
assert (fits(7.4), fits(7.7)) == (True, False), "a higher one does not"

# The worker starts just after this process has freed memory that its last sample still shows.
large = torch.empty(7 * GIB, dtype=torch.uint8, device="cuda")
time.sleep(1.5)
del large
torch.cuda.empty_cache()
may_start.set()
assert has_started.wait(60)
wait_until(lambda: not fits(3.5))
assert fits(2.9), "the worker takes only what it holds"
may_end.set()
worker.join()
wait_until(lambda: fits(7.4))
