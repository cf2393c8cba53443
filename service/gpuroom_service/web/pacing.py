"""Go through a large cluster without taking the interpreter from everything else."""

import time
from collections.abc import Iterable, Iterator

from gpuroom_service.store.nodes import Node


def paced(nodes: Iterable[Node]) -> Iterator[Node]:
    """Rest twice as long as the last few nodes took, so that reports and claims are served meanwhile."""
    worked_from_s = time.thread_time()
    for node in nodes:
        yield node
        if (worked_s := time.thread_time() - worked_from_s) > 0.001:
            time.sleep(2 * worked_s)
            worked_from_s = time.thread_time()
