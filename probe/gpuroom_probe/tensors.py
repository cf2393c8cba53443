"""Add up the GPU memory of tensors and of the autograd graphs behind them, counting each storage once."""

from __future__ import annotations

from contextlib import suppress
from time import monotonic
from types import GetSetDescriptorType
from typing import Any

from gpuroom_probe.objects import builtin_attribute, class_attributes, is_a


class Holder:
    """The memory that one name keeps alive. The fields are those of `gpuroom_core.wire.probe.Holder`."""

    def __init__(self, name: str, kind: str, container: str | None, files: list[str]) -> None:
        self.name, self.kind, self.container, self.files = name, kind, container, files
        self.size_bytes = self.graph_bytes = self.tensors = self.graphs = self.passes = 0
        self.shape: list[int] = []
        self.dtype: str | None = None
        self.aliases: list[str] = []
        self.estimated = False


class TensorCounter:
    """Call its methods with `__torch_function__` disabled. They then use only PyTorch's C functions."""

    def __init__(self, torch: Any, gpu: int) -> None:
        self._torch, self._gpu = torch, gpu
        self._base = getattr(torch._C, "TensorBase", None) or torch._C._TensorBase
        self._plain_dispatch = torch.Tensor.__dict__.get("__torch_dispatch__")
        self._is_plain: dict[int, bool] = {}
        self._saved_fields: dict[int, list[Any]] = {}
        self._added: set[tuple[int, Holder]] = set()
        self._storages: set[int] = set()
        self._largest_bytes: dict[Holder, int] = {}
        self._graphs: dict[Holder, list[Any]] = {}
        # A node's Python object exists only while it is referenced, so keep it, or its id would be used again.
        self._nodes: dict[int, tuple[Any, Holder]] = {}
        self.counted_bytes = 0

    def is_tensor(self, value: object) -> bool:
        """False for a subclass that handles operators in Python. Its real tensors are among its attributes."""
        kind = type(value)
        if id(kind) not in self._is_plain:
            dispatch = (each for name, each in class_attributes(kind) if name == "__torch_dispatch__")
            self._is_plain[id(kind)] = is_a(value, self._base) and next(dispatch, None) is self._plain_dispatch
        return self._is_plain[id(kind)]

    def is_relevant(self, tensor: Any) -> bool:
        """A tensor on the CPU counts too if it has a graph, because that graph can hold tensors on the GPU."""
        return self._is_on_gpu(tensor) or bool(self._get(tensor, "requires_grad"))

    def gradient_of(self, tensor: Any) -> Any:
        return self._get(tensor, "grad") if self._get(tensor, "is_leaf") else None

    def add(self, tensor: Any, holder: Holder) -> None:
        """A tensor is counted under each of its names, but its memory only under the first."""
        if (id(tensor), holder) in self._added:
            return
        self._added.add((id(tensor), holder))
        size_bytes, node = self._take_storage(tensor), None
        with suppress(RuntimeError):  # a view that was changed in a way that autograd cannot follow
            node = self._get(tensor, "grad_fn")
        if size_bytes > self._largest_bytes.get(holder, 0):
            self._largest_bytes[holder] = size_bytes
            with suppress(RuntimeError):  # a nested tensor has no single shape
                holder.shape = list(self._get(tensor, "shape"))[:16]
            holder.dtype = str(self._get(tensor, "dtype")).rpartition(".")[2]
        holder.size_bytes += size_bytes
        holder.tensors += node is not None or self._is_on_gpu(tensor)
        if node is not None:
            holder.graphs += 1
            self._graphs.setdefault(holder, []).append(node)

    def add_graphs(self, deadline: float) -> dict[Holder, int]:
        """Returns, for each holder, how many of its nodes could not be read."""
        # Several names can reach one graph. It is charged to the one with the most graphs.
        ranked = sorted(self._graphs, key=lambda holder: -holder.graphs)
        return {holder: self._add_graph(holder, deadline) for holder in ranked}

    def _add_graph(self, holder: Holder, deadline: float) -> int:
        waiting, unread_nodes = self._graphs[holder], 0
        parameter_uses: dict[int, int] = {}
        while waiting and monotonic() < deadline:
            node = waiting.pop()
            inputs = [each for each, _ in node.next_functions if each is not None]
            if not inputs:  # A node with no inputs collects the gradient of a parameter.
                self._nodes[id(node)] = node, holder
                parameter_uses[id(node)] = parameter_uses.get(id(node), 0) + 1
            elif id(node) in self._nodes:
                owner = self._nodes[id(node)][1]
                if owner is not holder and holder.name and holder.name not in owner.aliases[:8]:
                    owner.aliases.append(holder.name)
            else:
                self._nodes[id(node)] = node, holder
                unread_nodes += not self._add_saved_tensors(node, holder)
                waiting += inputs
        holder.passes = max(parameter_uses.values(), default=0)
        return unread_nodes + (len(self._nodes) if waiting else 0)

    def _add_saved_tensors(self, node: Any, holder: Holder) -> bool:
        """The public `_saved_*` fields would run the job's hooks, and gradient checkpointing would compute again."""
        kind = type(node)
        if id(kind) not in self._saved_fields:
            self._saved_fields[id(kind)] = [
                each
                for name, each in class_attributes(kind)
                if name.startswith("_raw_saved_") and type(each) is GetSetDescriptorType
            ]
        for field in self._saved_fields[id(kind)]:
            with suppress(RuntimeError):  # The backward pass has already freed it.
                content = field.__get__(node)
                for saved in content if type(content) is tuple else (content,):
                    if saved is not None and not hasattr(type(saved), "data"):
                        return False  # An older PyTorch has no safe way to read it.
                    if saved is not None and self.is_tensor(saved.data):
                        size_bytes = self._take_storage(saved.data)
                        holder.size_bytes += size_bytes
                        holder.graph_bytes += size_bytes
        return True

    def _take_storage(self, tensor: Any) -> int:
        """The size of the tensor's storage, or 0 if it is elsewhere or has been counted."""
        if not self._is_on_gpu(tensor):
            return 0
        try:
            storage = self._base.untyped_storage(tensor)
        except RuntimeError:  # a sparse tensor has no single storage
            return 0
        if storage._cdata in self._storages:
            return 0
        self._storages.add(storage._cdata)
        self.counted_bytes += storage.nbytes()
        return int(storage.nbytes())

    def _is_on_gpu(self, tensor: Any) -> bool:
        return bool(self._get(tensor, "is_cuda") and self._base.get_device(tensor) == self._gpu)

    def _get(self, tensor: Any, name: str) -> Any:
        return builtin_attribute(self._base, name, tensor)
