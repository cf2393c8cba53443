"""Find the error that ended a job in its log. Knows the messages of PyTorch, TensorFlow, JAX, MXNet, Caffe2, vLLM."""

import re
from collections.abc import Iterable

from gpuroom_core.text import printable
from gpuroom_core.units import GIB, KIB, MAX_BYTES, MIB, TIB
from gpuroom_core.wire.failure import Failure, FailureKind

# Only the end of a longer line is read, because an error comes after any progress bar output on its line.
MAX_LINE_CHARS = 8192
# Errors this close together belong to one crash, and the most informative one is used. Otherwise the last is used.
_ONE_CRASH_LINES = 500
_QUOTE_CHARS = 240
# What a process holds beyond PyTorch's own figures: its context and the libraries' buffers.
_CONTEXT_BYTES = GIB

_UNITS = {"b": 1, "k": KIB, "m": MIB, "g": GIB, "t": TIB}
_AMOUNT = r"(?<![0-9.])([0-9]{1,18}(?:\.[0-9]{1,9})?)"
_SIZE = _AMOUNT + r" ?(bytes|[kmgt]i?b|b)\b"
_ESCAPE = re.compile(r"\x1b\[[0-9;]{0,20}[a-zA-Z]")
_KEYWORDS = re.compile(r"mem|oom|alloc|exhausted|ordinal|killed|kv cache")
_HARMLESS = re.compile(r"this is not a failure|oomkilled\W{0,4}false|detected 0 oom")
# The first match wins. Host RAM comes first, since its messages say "out of memory" too.
_ERROR_PATTERNS: tuple[tuple[FailureKind, str, str], ...] = (
    ("host_ram", "the kernel", r"out of memory: kill(?:ed)? process [0-9]"),
    ("host_ram", "Slurm", r"detected [0-9]+ oom[_-]kill event|task [0-9]+: out of memory"),
    ("host_ram", "Kubernetes", r"oomkilled"),
    ("host_ram", "PyTorch", r"defaultcpuallocator: (?:can't allocate|not enough) memory"),
    ("host_ram", "TensorFlow", r"oom when allocating tensor.{0,400}by allocator (?:\w{0,12}cpu|\w{0,8}host)"),
    ("host_ram", "Python", r"(?:^|[\s.:]|_array)memoryerror(?::|$)"),
    ("shared_memory", "PyTorch", r"killed by signal: bus error"),
    ("killed", "PyTorch", r"killed by signal: killed"),
    ("killed", "the shell", r"(?:^|\]:? ?)killed$|line [0-9]+: +[0-9]+ killed\b|^\[[0-9]+\][+-]? +killed\b"),
    ("bad_ordinal", "CUDA", r"invalid device ordinal"),
    ("card_not_free", "vLLM", r"free memory on device.{0,80}is less than desired"),
    ("model_too_big", "vLLM", r"no available memory for the cache blocks|larger than the available kv cache"),
    ("gpu_oom", "PyTorch", r"cuda out of memory|torch\.(?:cuda\.)?outofmemoryerror"),
    ("gpu_oom", "TensorFlow", r"oom when allocating tensor.{0,400}(?:gpu_[0-9]+_bfc|device:gpu)"),
    ("gpu_oom", "JAX", r"resource[_ ]exhausted: .{0,200}(?:out of memory|failed to allocate request)"),
    ("gpu_oom", "MXNet", r"storage_manager.{0,200}cudamalloc (?:retry )?failed: out of memory"),
    ("gpu_oom", "Caffe2", r"context_gpu\.cu.{0,400}out of memory"),
    ("gpu_oom", "CUDA", r"cuda(?: runtime)? ?error ?(?:\([0-9]+\) )?: ?out of memory"),
    ("gpu_oom", "CUDA", r"cudamalloc failed: out of memory|cudasuccess \(2 vs\. 0\)"),
    ("gpu_oom_hint", "TensorFlow", r"oom when allocating tensor"),
    ("gpu_oom_hint", "CUDA", r"cu(?:blas|dnn)_status_alloc_failed"),
)


def read_failure(lines: Iterable[str]) -> Failure | None:
    found, found_at = None, 0
    for number, line in enumerate(lines):
        # An error that was pasted from a chat or a web page can hold other kinds of space.
        failure = _read_line(" ".join(line[-MAX_LINE_CHARS:].split()))
        if failure is None:
            continue
        if found is None or number - found_at > _ONE_CRASH_LINES or _priority(failure) >= _priority(found):
            found = failure
        found_at = number
    return found


def _priority(failure: Failure) -> int:
    if failure.kind in ("gpu_oom_hint", "killed"):
        return 0
    return 1 if failure.kind == "gpu_oom" and failure.requested_bytes is None else 2


def _read_line(line: str) -> Failure | None:
    if not _KEYWORDS.search(line.lower()):
        return None
    line = _ESCAPE.sub("", line).strip()
    text = line.lower()
    if _HARMLESS.search(text):
        return None
    for kind, source, pattern in _ERROR_PATTERNS:
        if match := re.search(pattern, text):
            start = max(0, match.start() - 60) if len(line) > _QUOTE_CHARS else 0
            failure = Failure(kind, source, printable(line[start:], _QUOTE_CHARS))
            if kind == "gpu_oom":
                _read_oom_figures(failure, text[match.start() :])
            elif kind == "card_not_free":
                _read_vllm_figures(failure, text[match.start() :])
            return failure
    return None


def _read_oom_figures(failure: Failure, text: str) -> None:
    if gpu := re.search(r"(?:\bgpu[ _:]|device ordinal )([0-9]{1,4})(?![0-9])", text):
        failure.gpu = int(gpu[1])
    failure.requested_bytes = _find_size_bytes(text, "(?:to allocate|allocating|request for) {}")
    failure.total_bytes = _find_size_bytes(text, "{} total capacity", "total capaci?ty of {}")
    failure.free_bytes = _find_size_bytes(text, "{} (?:is )?free")
    failure.unallocated_bytes = _find_size_bytes(text, "{} is reserved by pytorch but unallocated", r"{} cached\)")
    allocated_bytes = _find_size_bytes(text, "{} already allocated", "{} is allocated by pytorch")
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
        own_bytes, unexplained_bytes = min(reserved_bytes, MAX_BYTES), _CONTEXT_BYTES
    failure.own_bytes = own_bytes
    if own_bytes is not None and failure.total_bytes and failure.free_bytes is not None:
        failure.others_bytes = max(0, failure.total_bytes - failure.free_bytes - own_bytes - unexplained_bytes)


def _read_vllm_figures(failure: Failure, text: str) -> None:
    if gpu := re.search(r"cuda:([0-9]{1,4})\b", text):
        failure.gpu = int(gpu[1])
    failure.requested_bytes = _find_size_bytes(text, r"utilization \([0-9.]+, {}")
    if sizes := re.search(f"{_AMOUNT}/{_SIZE}", text):
        failure.free_bytes, failure.total_bytes = _bytes(sizes[1], sizes[3]), _bytes(sizes[2], sizes[3])
        failure.others_bytes = max(0, failure.total_bytes - failure.free_bytes)


def _find_size_bytes(text: str, *patterns: str) -> int | None:
    for pattern_text in patterns:
        if found := re.search(pattern_text.format(_SIZE), text):
            return _bytes(found[1], found[2])
    return None


def _bytes(amount: str, unit: str) -> int:
    return min(round(float(amount) * _UNITS[unit[0]]), MAX_BYTES)


def read_exception(type_name: str, message: str) -> Failure:
    """Read an exception that the probe saw inside the job."""
    lines = f"{type_name}: {message}".splitlines()
    kind = "stopped" if type_name == "KeyboardInterrupt" else "other_error"
    return read_failure(lines) or Failure(kind, "Python", printable(lines[0], _QUOTE_CHARS))
