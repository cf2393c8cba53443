"""Describe the holders of a job's memory in words."""

from gpuroom_core.postmortem.inside_usage import InsideUsage
from gpuroom_core.text import counted
from gpuroom_core.units import format_bytes
from gpuroom_core.wire.run_facts import MODEL_KINDS, Holder

_KIND_WORDS = {
    "parameters": "parameters",
    "gradients": "gradients",
    "optimizer_state": "optimizer state",
    "activations": "activations",
    "kept": "tensors kept from earlier steps",
    "tensors": "tensors in variables",
    "unnamed": "tensors that no variable leads to",
}


def describe_holder(holder: Holder, *, with_line: bool) -> str:
    """Such as "losses (train.py:13) holds 2.0 GiB: a list of 9 tensors that still carry their autograd graphs."."""
    size = f"{'about ' * holder.estimated}{format_bytes(holder.size_bytes)}"
    line = f" ({holder.grows_at.label})" if with_line and holder.grows_at else ""
    if holder.name:
        return f"{holder.name}{line} holds {size}: {_contents(holder)}."
    if holder.kind == "tensors":
        return f"One variable holds {size}: {_contents(holder)}."
    return f"{_KIND_WORDS.get(holder.kind, holder.kind).capitalize()} hold {size}."


def _contents(holder: Holder) -> str:
    if holder.kind in MODEL_KINDS:
        return f"{_KIND_WORDS[holder.kind]}, in {counted(holder.tensors, 'tensor')}"
    is_mostly_graph = holder.graph_bytes > holder.size_bytes / 4
    if holder.tensors <= 1 and not holder.container:
        if not is_mostly_graph:
            return f"a tensor of shape {holder.shape}, {holder.dtype}"
        passes = f" of {holder.passes} forward passes" if holder.passes > 1 else ""
        return f"a tensor whose autograd graph keeps the saved activations{passes}"
    article = "an" if (holder.container or "").lower().startswith(tuple("aeiou")) else "a"
    tensors = counted(holder.tensors, "tensor")
    contents = f"{article} {holder.container} of {tensors}" if holder.container else tensors
    if is_mostly_graph:
        return f"{contents} that still carry their autograd graphs"
    return f"{contents}, the largest of shape {holder.shape}"


def describe_kinds(inside: InsideUsage) -> str:
    """Such as "PyTorch held 9.0 GiB of optimizer state and 7.0 GiB of parameters."."""
    smallest_bytes = inside.capacity_bytes / 100
    sizes = {_KIND_WORDS.get(kind, kind): size for kind, size in inside.bytes_by_kind.items()}
    if inside.oom.holders:
        sizes["temporary buffers"] = inside.oom.allocated_bytes - sum(inside.bytes_by_kind.values())
    else:
        sizes["tensors"] = inside.oom.allocated_bytes
    sizes["unused cache"] = inside.cache_bytes
    parts = [f"{format_bytes(size)} of {words}" for words, size in sizes.items() if size > smallest_bytes]
    if not parts:
        held = f"only {format_bytes(inside.oom.reserved_bytes)}" if inside.oom.reserved_bytes else "nothing yet"
        return f"PyTorch held {held}."
    return f"PyTorch held {', '.join(parts[:-1])}{' and ' * (len(parts) > 1)}{parts[-1]}."


def largest_holder(inside: InsideUsage) -> Holder | None:
    """The one holder that is worth naming, if there is one."""
    largest = next((holder for holder in inside.oom.holders if holder.name or holder.kind == "tensors"), None)
    return (
        inside.growing
        or inside.weights_copy
        or (largest if largest and largest.size_bytes > inside.needed_bytes / 5 else None)
    )
