"""Keep gpuroom's own errors away from a job and from its exit status."""

import contextlib
from collections.abc import Iterator

from gpuroom.terminal.messages import print_stderr


@contextlib.contextmanager
def harmless(step: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print_stderr(f"warning: gpuroom failed while {step}. The job is not affected. {type(error).__name__}: {error}")
