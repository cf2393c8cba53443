"""Read the sizes and the GPU's number from a memory error. All patterns are for lower-case text."""

import re

from gpuroom_core.units import GIB, KIB, MAX_BYTES, MIB, TIB
from gpuroom_core.wire.failure import Failure

# What a process holds beyond PyTorch's own figures: its context and the libraries' buffers.
CONTEXT_BYTES = GIB

_UNITS = {"b": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_AMOUNT = r"(?<![0-9.])([0-9]{1,3}(?:,[0-9]{3}){1,6}|[0-9]{1,20}(?:\.[0-9]{1,9})?)"
_SIZE = _AMOUNT + r" ?(bytes|[kmgt]i?b|[kmgt]|b)\b"
_SIZE_OR_BYTES = _AMOUNT + r" ?(bytes|[kmgt]i?b|b|)\b"
_GPU = re.compile(
    r"(?:\bgpu[ _:=]?|\bcuda:?|device ordinal |on device |current device: |\bdev )([0-9]{1,3})(?![0-9.]\w)"
)
_NCCL_GPU = re.compile(r":[0-9]+:[0-9]+ \[([0-9]{1,3})\] ")
_TENSOR = re.compile(r"shape ?\[([0-9, ]{1,200})\] and type ([a-z]+)([0-9]{0,3})")
_ELEMENT_BYTES = {"bool": 1, "half": 2, "float": 4, "double": 8}
_MORE_FIGURES = re.compile(
    r"^(?:- )?(?:currently allocated|requested(?: memory)?|device limit|free memory|current device) ?:"
    r"|^free \(according|^pytorch limit|^: [0-9]"
    # A terminal or Rich can wrap PyTorch's long message over several lines.
    r"|total capac|already allocated|is free|b free|memory in use|by pytorch|reserved in total|but unallocated"
)


def continues_figures(text: str) -> bool:
    """Whether a line holds more figures of the error above it."""
    return bool(_MORE_FIGURES.search(text))


def read_figures(failure: Failure, text: str) -> None:
    if failure.kind in ("gpu_oom", "gpu_oom_hint"):
        _read_request(failure, text)
        _read_card(failure, text)
        _read_holders(failure, text)
    elif failure.kind == "card_not_free":
        _read_vllm_start(failure, text)
    elif failure.kind == "model_too_big" and (
        tokens := re.search(r"(?:stored in kv cache \(|maximum model length is )([0-9]{1,9})\b", text)
    ):
        failure.max_tokens = int(tokens[1])


def _read_request(failure: Failure, text: str) -> None:
    # A syslog line can start with a host named gpu1, so the number after the error's first words is preferred.
    start = re.search(r"out of memory|oom|alloc", text)
    if gpu := _GPU.search(text, start.start() if start else 0) or _NCCL_GPU.search(text):
        failure.gpu = int(gpu[1])
    if "more than 1eb" in text:
        failure.requested_bytes = MAX_BYTES
        return
    failure.requested_bytes = (
        _find_size_bytes(text, r"(?:allocate|allocating|allocation of|request for|[cm]alloc(?: async)?|\bsize) {}")
        or _find_size_bytes(text, r"(?:requested(?: memory| size)? ?:|buffer of size|bytes of) {}", size=_SIZE_OR_BYTES)
        or _find_size_bytes(text, r"requested(?: amount of gpu memory)? \(?{}")
        or _tensor_bytes(text)
    )


def _tensor_bytes(text: str) -> int | None:
    if not (tensor := _TENSOR.search(text)):
        return None
    size_bytes = int(tensor[3]) // 8 if tensor[3] else _ELEMENT_BYTES.get(tensor[2], 0)
    for length in re.findall(r"[0-9]+", tensor[1]):
        size_bytes *= int(length)
    return min(size_bytes, MAX_BYTES) or None


def _read_card(failure: Failure, text: str) -> None:
    failure.total_bytes = _find_size_bytes(text, "{} total capacity", "total capaci?ty of {}", "device limit ?: {}")
    failure.free_bytes = _find_size_bytes(text, "{} (?:is )?free(?! \\()", r"according to cuda\): {}", "is only {}")
    if failure.free_bytes is None:
        failure.free_bytes = _find_size_bytes(text, "free memory: {}", size=_SIZE_OR_BYTES)
    # PaddlePaddle's "allocated" counts every process on the card.
    used_bytes = _find_size_bytes(text, "{} memory has been allocated and available")
    if used_bytes is not None and failure.free_bytes is not None:
        failure.total_bytes = min(used_bytes + failure.free_bytes, MAX_BYTES)

    limit_bytes = _find_size_bytes(text, "{} allowed", "limit set to: {}", r"memory fraction\) ?: {}")
    # With no cap, PyTorch's asynchronous allocator prints the largest number that it can hold.
    if limit_bytes is not None and limit_bytes < (failure.total_bytes or MAX_BYTES):
        failure.limit_bytes = limit_bytes
    # PyTorch 2.1 dropped this wording, and brought the option.
    failure.has_expandable_segments = "already allocated" not in text


def _read_holders(failure: Failure, text: str) -> None:
    failure.unallocated_bytes = _find_size_bytes(text, "{} is reserved by pytorch but unallocated", r"{} cached\)")
    allocated_bytes = _find_size_bytes(
        text, "{} already allocated", "{} is allocated by pytorch", "(?:currently allocated|allocated so far) ?: {}"
    )
    reserved_bytes = _find_size_bytes(text, "{} reserved in total")
    if allocated_bytes is not None and reserved_bytes is not None:
        failure.unallocated_bytes = max(0, reserved_bytes - allocated_bytes)
    elif allocated_bytes is not None:
        reserved_bytes = allocated_bytes + (failure.unallocated_bytes or 0)

    own_bytes = _find_size_bytes(text, "this process has {}")
    if own_bytes is None and reserved_bytes is not None:
        # In a container PyTorch does not know its own PID, and lists itself as "Process N" among the others.
        listed = [_bytes(*size) for size in re.findall(f"process [0-9]+ has {_SIZE}", text)]
        own_bytes = min((size for size in listed if size >= 0.99 * reserved_bytes), default=None)
    unexplained_bytes = 0
    if own_bytes is None and reserved_bytes is not None:
        own_bytes, unexplained_bytes = min(reserved_bytes, MAX_BYTES), CONTEXT_BYTES
    failure.own_bytes = own_bytes
    if own_bytes is not None and failure.total_bytes and failure.free_bytes is not None:
        failure.others_bytes = max(0, failure.total_bytes - failure.free_bytes - own_bytes - unexplained_bytes)


def _read_vllm_start(failure: Failure, text: str) -> None:
    if gpu := re.search(r"cuda:([0-9]{1,4})\b", text):
        failure.gpu = int(gpu[1])
    failure.requested_bytes = _find_size_bytes(text, r"utilization \([0-9.]+, {}")
    if sizes := re.search(f"{_AMOUNT}/{_SIZE}", text):
        failure.free_bytes, failure.total_bytes = _bytes(sizes[1], sizes[3]), _bytes(sizes[2], sizes[3])
        failure.others_bytes = max(0, failure.total_bytes - failure.free_bytes)


def _find_size_bytes(text: str, *patterns: str, size: str = _SIZE) -> int | None:
    for pattern_text in patterns:
        if found := re.search(pattern_text.format(size), text):
            return _bytes(found[1], found[2])
    return None


def _bytes(amount: str, unit: str) -> int:
    return min(round(float(amount.replace(",", "")) * _UNITS[unit[:1] or "b"]), MAX_BYTES)
