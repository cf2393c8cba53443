"""Start and control one sampler process. Nothing here waits long for the child, because it may be stuck."""

import contextlib
import ctypes
import os
import select
import subprocess
import sys
from collections.abc import Iterable, Sequence
from typing import IO

import msgspec

from gpuroom_agent.sampler.messages import BATCH_LENGTH, SamplerEvent
from gpuroom_agent.sampler.status import OUTSIDE, SamplerStatus

_MFD_CLOEXEC = 1
_decode_batch = msgspec.msgpack.Decoder(list[SamplerEvent]).decode


class SamplerProcess:
    def __init__(self, skipped: Iterable[int], main_indices: Iterable[int]) -> None:
        flags = [*(f"--skip={index}" for index in skipped), *(f"--main={index}" for index in main_indices)]
        with _shared_file() as shared:
            shared.truncate(SamplerStatus.SIZE_BYTES)
            self.status = SamplerStatus(shared.fileno())
            self.status.enter(OUTSIDE)
            self.process = subprocess.Popen(
                # -P: a `random.py` in the user's folder must not be imported.
                [sys.executable, "-P", "-m", "gpuroom_agent.sampler.loop", str(shared.fileno()), *flags],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[shared.fileno()],
                start_new_session=True,  # Only the parent gets Ctrl-C, and then asks the child to exit.
            )
        self._unread = b""

    def fileno(self) -> int:
        return self.process.stdout.fileno() if self.process.stdout else -1

    def read(self) -> list[SamplerEvent] | None:
        """The events that have arrived; None once the child has ended. Call only when it is readable."""
        data = os.read(self.fileno(), 1 << 18)
        if not data:
            return None
        data, events, header = self._unread + data, [], BATCH_LENGTH.size
        while len(data) >= header and len(data) >= (end := header + BATCH_LENGTH.unpack_from(data)[0]):
            events += _decode_batch(data[header:end])
            data = data[end:]
        self._unread = data
        return events

    def request_exit(self) -> None:
        """The child calls nvmlShutdown and exits as soon as it can."""
        self.status.request_exit()
        if self.process.stdout:
            self.process.stdout.close()

    def has_ended(self, wait_s: float = 0.0) -> bool:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(wait_s)
        return self.process.returncode is not None

    def kill(self) -> None:
        self.process.kill()


def wait_for_output(children: Sequence[SamplerProcess], timeout_s: float) -> list[SamplerProcess]:
    # select() cannot handle the high file descriptors of a process that is also a busy server.
    poller, by_descriptor = select.poll(), {child.fileno(): child for child in children}
    for descriptor in by_descriptor:
        poller.register(descriptor, select.POLLIN)
    return [by_descriptor[descriptor] for descriptor, _ in poller.poll(timeout_s * 1000)]


def _shared_file() -> IO[bytes]:
    # Use a file in memory if possible, so that a full disk does not stop the sampling. Call the C library directly,
    # because conda's Python has no `os.memfd_create`. glibc before 2.27 does not have it either.
    create = getattr(ctypes.CDLL(None), "memfd_create", None)
    if create and (descriptor := create(b"gpuroom-sampler-status", _MFD_CLOEXEC)) >= 0:
        return open(descriptor, "r+b")
    import tempfile  # Imported late, because it takes 0.4 MiB.

    return tempfile.TemporaryFile()
