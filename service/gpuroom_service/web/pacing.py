"""Iterate over a large cluster without keeping the GIL from other threads."""

import time
from collections.abc import Iterable, Iterator

from gpuroom_service.store.nodes import Node


def paced(nodes: Iterable[Node]) -> Iterator[Node]:
    """Sleep twice as long as the last few nodes took, so that reports and claims are served in between."""
    worked_from_s = time.thread_time()
    for node in nodes:
        yield node
        if (worked_s := time.thread_time() - worked_from_s) > 0.001:
            time.sleep(2 * worked_s)
            worked_from_s = time.thread_time()
