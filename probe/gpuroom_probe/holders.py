"""Find the variables that hold a job's GPU memory. It reads names, shapes and sizes, and never a tensor's values."""

from __future__ import annotations

import gc
from collections import deque
from itertools import chain, islice
from time import monotonic
from types import FrameType
from typing import Any

from gpuroom_probe.objects import is_a
from gpuroom_probe.tensors import Holder, TensorCounter
from gpuroom_probe.variables import Path, ReferenceReader, Variables, root_variables

_VARIABLES_S, _GRAPHS_S = 1.5, 1.0  # the longest time for each half of one search
_MAX_HOLDERS = 24
_MAX_CONTAINER_ITEMS = 300_000  # One search has no time for more.
_SCALAR_TYPES = {id(kind) for kind in (str, bytes, int, float, bool, type(None))}
# A container with more items, such as a data set on the CPU, is skipped if a few of its items lead to no GPU tensor.
_LONG_CONTAINER_ITEMS, _TRIAL_ITEMS, _TRIAL_OBJECTS = 2000, 16, 2000
# A name that has led to this many objects in a row without a GPU tensor waits until all other names have been followed.
_FRUITLESS_OBJECTS = 10_000


def find_holders(torch: Any, gpu: int, stacks: list[list[FrameType]], allocated_bytes: int) -> list[dict[str, Any]]:
    """The largest holders, largest first. `stacks` start with that of the thread that ran out of memory."""
    search = _Search(torch, gpu)
    with torch._C.DisableTorchFunction():
        for variables in root_variables(stacks):
            search.follow(variables)
        search.follow_postponed()
        search.add_graphs(allocated_bytes)
    holders = sorted(search.holders.values(), key=lambda holder: -holder.size_bytes)
    return [vars(holder) for holder in holders[:_MAX_HOLDERS] if holder.size_bytes]


class _Search:
    def __init__(self, torch: Any, gpu: int) -> None:
        self.holders: dict[tuple[str, str], Holder] = {}
        self._parameter_class = torch.nn.Parameter
        self._reader, self._counter = ReferenceReader(torch), TensorCounter(torch, gpu)
        self._seen: dict[int, object] = {}
        self._fruitless_objects: dict[str, int] = {}
        self._postponed: Variables = []
        self._deadline = monotonic() + _VARIABLES_S

    def follow(self, variables: Variables) -> None:
        """Optimizers come last, because they also refer to the parameters, which should carry the model's name."""
        optimizers: Variables = []
        self._follow(variables, optimizers, self._postponed)
        self._follow(optimizers, None, self._postponed)

    def follow_postponed(self) -> None:
        self._follow(self._postponed, None, None)

    def _follow(self, variables: Variables, optimizers: Variables | None, postponed: Variables | None) -> None:
        """Breadth first, so each object gets its shortest name."""
        waiting, fruitless = deque(variables), self._fruitless_objects
        while waiting and monotonic() < self._deadline:
            path, value = waiting.popleft()
            if id(type(value)) in _SCALAR_TYPES:
                continue
            if self._counter.is_tensor(value):
                if self._counter.is_relevant(value):
                    fruitless[path.name] = 0
                    self._add_tensor(path, value)
            elif optimizers is not None and self._reader.is_optimizer(value):
                optimizers.append((path, value))
            elif postponed is not None and fruitless.get(path.name, 0) > _FRUITLESS_OBJECTS:
                postponed.append((path, value))
            elif id(value) not in self._seen:
                self._seen[id(value)] = value
                if not self._is_long_and_irrelevant(path, value):
                    found = list(islice(self._reader.references(path, value), _MAX_CONTAINER_ITEMS))
                    fruitless[path.name] = fruitless.get(path.name, 0) + len(found)
                    waiting += found

    def add_graphs(self, allocated_bytes: int) -> None:
        counter, deadline = self._counter, monotonic() + _GRAPHS_S
        unread_nodes = counter.add_graphs(deadline)
        if not any(unread_nodes.values()) and counter.counted_bytes < 0.9 * allocated_bytes:
            # The youngest objects come first, and they are the most likely ones.
            for value in chain.from_iterable(map(gc.get_objects, range(3))):
                if monotonic() > deadline:
                    break
                if counter.is_tensor(value) and id(value) not in self._seen and counter.is_relevant(value):
                    self._add_tensor(Path("", (), "unnamed"), value)
            unread_nodes = counter.add_graphs(deadline + _GRAPHS_S / 2)
        # What could not be read is estimated: the allocator's total, minus all that was counted.
        rest_bytes = max(0, allocated_bytes - counter.counted_bytes)
        for holder, count in unread_nodes.items():
            if count:
                share_bytes = rest_bytes * count // sum(unread_nodes.values())
                holder.size_bytes += share_bytes
                holder.graph_bytes += share_bytes
                holder.estimated = True

    def _add_tensor(self, path: Path, tensor: Any) -> None:
        self._seen[id(tensor)] = tensor
        owner = path
        if is_a(tensor, self._parameter_class):
            owner = path.model or path
            path = owner._replace(kind="parameters")
        self._counter.add(tensor, self._holder(path))
        gradient = self._counter.gradient_of(tensor)
        if self._counter.is_tensor(gradient):
            self._seen[id(gradient)] = gradient
            self._counter.add(gradient, self._holder(owner._replace(kind="gradients")))

    def _holder(self, path: Path) -> Holder:
        key = path.name, path.kind
        if key not in self.holders:
            self.holders[key] = Holder(path.name, path.kind, path.container, [file[-1000:] for file in path.files])
        return self.holders[key]

    def _is_long_and_irrelevant(self, path: Path, value: Any) -> bool:
        base: Any = next((base for base in (list, tuple, deque, dict, set, frozenset) if is_a(value, base)), None)
        if base is None or base.__len__(value) <= _LONG_CONTAINER_ITEMS:
            return False
        items: Any = dict.values(value) if base is dict else value
        view: Any = type(items) if base is dict else base
        if base is tuple:
            last = view.__getitem__(items, slice(-_TRIAL_ITEMS, None))
        else:
            last = () if base in (set, frozenset) else view.__reversed__(items)
        waiting = deque([*islice(view.__iter__(items), _TRIAL_ITEMS), *islice(last, _TRIAL_ITEMS)])
        for _ in range(_TRIAL_OBJECTS):
            if not waiting:
                break
            item = waiting.popleft()
            if self._counter.is_tensor(item):
                if self._counter.is_relevant(item):
                    return False
            elif id(type(item)) not in _SCALAR_TYPES:
                waiting.extend(each for _, each in islice(self._reader.references(path, item), _TRIAL_ITEMS * 4))
        return True
