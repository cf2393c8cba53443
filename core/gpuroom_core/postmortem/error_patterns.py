"""Tell what kind of error one line reports, and which library wrote it. All patterns are for lower-case text."""

import re
from typing import NamedTuple

from gpuroom_core.wire.failure import FailureKind

# Every line that a rule matches holds one of these words, so most lines need only this one search.
_KEYWORDS = re.compile(
    r"mem|oom|alloc|exhausted|ordinal|kill|kv cache|cancelled|sig|cudnn|cublas|cudasuccess|shm|-9|interrupt|vram"
    r"|batch size|dispatched|dst tensor|convolution|terminated|bus error|/torch_|device|requested gpu"
)
_HARMLESS = re.compile(r"this is not a failure|oomkilled\W{0,4}false|detected 0 oom|nccl info|of pinned memory")
# These exceptions report a mistake in the program, whatever name or key their message quotes.
_MISTAKE = re.compile(r"(?:key|attribute|name|import|modulenotfound|filenotfound|syntax|type)error\b")
_CODE = re.compile(r"(?:except|raise|assert|elif|if|return|def|class|from|import) |# |(?:print|[\w.]+\.\w+)\(f?[\"']")
_ADVICE = re.compile(
    r"\b(?:if|in case|whenever|when you|avoid\w*|prevent\w*|may|might|risk\w*|can (?:cause|lead|result)|without|no)\b"
    r"(?:[^.:;(]|\.\w){0,100}$|\b(?:tip|hint|note): "
)
_WARNING = re.compile(r"warn(?:ing)?\b|(?:^|[\[ ])w[0-9]{3,4} [0-9]|(?:^|: )w [\w/.-]+:[0-9]+\]")
# NCCL has no level above WARN, and TensorFlow logs a failed operation as a warning.
_FATAL_WARNING = re.compile(r"nccl warn|op_requires failed")
_RECOVERY = re.compile(r"\b(?:skipping|retrying|falling back|trying again|continuing)\b")

_OUT_OF_MEMORY = (
    r"out[ _-]?of[ _-]?(?:(?:device|gpu)[ _]?)?memory|out of vram|bad_alloc|memoryallocation"
    r"|(?:failed to|unable to|cannot|can't|could not|couldn't) (?:cuda )?[cm]?alloc|alloc(?:ation)?[ _](?:fail|error)"
    r"|(?:not enough|insufficient) (?!shared|host|system|cpu)(?:\w+ ){0,2}(?:memory|vram)"
)
_GPU_WORD = (
    r"cuda|cu(?:blas|dnn|fft|solver|sparse|rand|mem|ctx|module|stream)|nccl|\bgpu[0-9]?\b(?!-)|gpu_[0-9]|vram"
    r"|device[ _]?memory|on device|\bhip|tensorrt|\[trt\]|\brmm\b|gpuassert"
)
_ERROR_WORD = r"error|fail|fatal|exception|abort|panic|cannot|can't|unable|could not|couldn't|what\(\)|assert"


class _Rule(NamedTuple):
    kind: FailureKind
    source: str | None  # None if the line's other words tell the library
    pattern: str
    also: tuple[str, ...] = ()  # patterns that must match anywhere in the line as well


# The first match wins. The host's errors come first, since their messages say "out of memory" too.
_RULES = (
    _Rule("host_ram", "the kernel", r"out of memory: kill(?:ed)? process [0-9]"),
    _Rule("host_ram", "Slurm", r"detected [0-9]+ oom[_-]kill event|tasks? [0-9,-]{1,80}: out of memory"),
    _Rule("host_ram", "Slurm", r"exceeded (?:job|step) memory limit"),
    _Rule("host_ram", "Kubernetes", r"oomkilled"),
    _Rule("host_ram", "Ray", r"node running low on memory|ray\.exceptions\.outofmemoryerror"),
    _Rule("host_ram", "PyTorch", r"defaultcpuallocator: (?:can't allocate|not enough) memory"),
    _Rule("host_ram", "TensorFlow", r"oom when allocating tensor.{0,400}by allocator (?:\w{0,12}cpu|\w{0,8}host)"),
    # These are the words of XLA's CPU backend. Its usual GPU backend says "while trying to" or "failed to allocate".
    _Rule("host_ram", "JAX", r"resource[_ ]exhausted: .{0,200}out of memory allocating [0-9]+ bytes\."),
    _Rule("host_ram", "Python", r"unable to allocate .{1,30} for an array|\[errno 12\]"),
    _Rule("shared_memory", "NCCL", r"/dev/shm/nccl", (r"error|fail",)),
    _Rule("shared_memory", "PyTorch", r"killed by signal: bus error|unexpected bus error|out of shared memory\. "),
    _Rule("shared_memory", "PyTorch", r"unable to (?:allocate shared memory|(?:write to|resize) file </torch_)"),
    _Rule("shared_memory", "Python", r"no space left on device", (r"/dev/shm",)),
    _Rule("killed", "PyTorch", r"killed by signal: killed|terminated with signal sigkill"),
    _Rule("killed", "torchrun", r"exitcode ?: -9\b|signal 9 \(sigkill\) received"),
    _Rule("killed", "Python", r"died with <signals\.sigkill|exits with return code = -9\b"),
    _Rule("killed", "Slurm", r"srun: error: .{0,200}tasks? [0-9,-]{1,80}: killed"),
    _Rule("killed", "the shell", r"(?:^|\]:? ?)killed$|line [0-9]+: +[0-9]+ killed\b|^\[[0-9]+\][+-]? +killed\b"),
    _Rule("stopped", "Slurm", r"\*\*\* (?:job|step) .{1,200} cancelled at "),
    _Rule("stopped", "torchrun", r"signalexception: process [0-9]+ got signal"),
    _Rule("stopped", "Python", r"^keyboardinterrupt(?::|$)"),
    _Rule("stopped", "the shell", r"^terminated$|line [0-9]+: +[0-9]+ terminated\b"),
    _Rule("bad_ordinal", "CUDA", r"invalid device ordinal"),
    _Rule("bad_ordinal", "PyTorch", r"deserialize object on cuda device [0-9]+ but|error: invalid device id"),
    _Rule("bad_ordinal", "PyTorch", r"device >= 0 && device < num_gpus"),
    _Rule("bad_ordinal", "Lightning", r"misconfigurationexception: you requested gpu: "),
    _Rule("card_not_free", "vLLM", r"free memory on device.{0,80}is less than desired"),
    _Rule("card_not_free", "SGLang", r"memory capacity is unbalanced"),
    _Rule("model_too_big", "vLLM", r"no available memory for the cache blocks|larger than the available kv cache"),
    _Rule("model_too_big", "vLLM", r"larger than the maximum number of tokens that can be stored in kv cache"),
    _Rule("model_too_big", "SGLang", r"not enough memory|no gpu memory for the kv cache", (r"mem.fraction.static",)),
    _Rule("model_too_big", "Transformers", r"some modules are dispatched on the cpu or the disk"),
    _Rule("no_batch_size", "Accelerate", r"no executable batch size found"),
    _Rule("gpu_oom", "SGLang", r"(?:prefill|decode) out of memory\. try to lower"),
    _Rule("gpu_oom", "PyTorch", r"(?:cuda|hip) out of memory|torch\.(?:cuda\.)?outofmemoryerror(?::|$)"),
    _Rule("gpu_oom", "PyTorch", r"allocation on device [0-9 ]{0,5}would exceed|outofmemoryerror: allocation on device"),
    _Rule("gpu_oom", "TensorFlow", r"oom when allocating tensor.{0,400}(?:gpu_[0-9]+_bfc|device:gpu)"),
    _Rule("gpu_oom", "CuPy", r"out of memory allocating [0-9,]+ bytes \(allocated so far"),
    _Rule("gpu_oom", "TensorFlow", r"failed to allocate memory", (r"resource[_ ]?exhausted",)),
    _Rule(
        "gpu_oom",
        "TensorFlow",
        r"out of memory",
        (r"(?:^|errors_impl\.)resourceexhaustederror", r"allocat(?:e|ing) [0-9]"),
    ),
    _Rule("gpu_oom", "JAX", r"resource[_ ]exhausted: .{0,200}(?:out of memory|failed to allocate)"),
    _Rule("gpu_oom", "PaddlePaddle", r"out of memory error on gpu"),
    _Rule("gpu_oom", "XGBoost", r"memory allocation error on worker"),
    _Rule("gpu_oom", "CTranslate2", r"cuda failed with error out of memory"),
    _Rule("gpu_oom", "NCCL", r"failed to cuda [cm]alloc|cuda failure (?:2 )?'out of memory'"),
    _Rule("gpu_oom", "llama.cpp", r"(?:unable|failed) to allocate cuda[0-9]+ buffer"),
    _Rule("gpu_oom", None, r"cudasuccess \(2 vs\. 0\)|error: .{0,80}\b(?:cuda|gpu) oom\b"),
    _Rule("gpu_oom_hint", "TensorFlow", r"oom when allocating tensor|dst tensor is not initialized"),
    # XLA logs this, and then asks for a smaller block.
    _Rule("gpu_oom_hint", None, r"failed to allocate .{1,60} from device: "),
    _Rule("gpu_oom_hint", None, r"cu(?:blas|dnn)_status_(?:alloc_failed|not_initialized)"),
    _Rule("gpu_oom_hint", None, r"unable to find a valid cudnn algorithm|failed to get convolution algorithm"),
    _Rule("gpu_oom", None, _OUT_OF_MEMORY, (_GPU_WORD, _ERROR_WORD)),
    # The arena's message is the same for the GPU and for the host.
    _Rule("gpu_oom", "ONNX Runtime", r"is smaller than requested bytes of", (_GPU_WORD,)),
    _Rule("gpu_oom_hint", "ONNX Runtime", r"is smaller than requested bytes of|allocate memory for requested buffer"),
    _Rule("host_ram", "Python", r"(?:^|[\s.:]|_array|arrow)memoryerror(?::|$)"),
    _Rule("host_ram", "C++", r"std::bad_alloc"),
    _Rule("gpu_oom_hint", "TensorFlow", r"resourceexhaustederror: (?:graph execution|exception encountered|in user)"),
)
_COMPILED_RULES = [(rule, re.compile(rule.pattern), [re.compile(also) for also in rule.also]) for rule in _RULES]

# A library comes before those that it is built on, because its message can name them too.
_LIBRARIES = [
    (name, re.compile(pattern))
    for name, pattern in (
        ("llama.cpp", r"ggml|llama_|llama\.cpp|ollama"),
        ("XGBoost", r"xgboost"),
        ("LightGBM", r"lightgbm"),
        ("CatBoost", r"catboost"),
        ("Faiss", r"faiss|standardgpuresources"),
        ("RAPIDS", r"\brmm\b|cudf|cuml"),
        ("CuPy", r"cupy"),
        ("PyCUDA", r"pycuda|^memoryerror: cu\w+ failed"),
        ("Numba", r"numba|call to cu\w+ results in"),
        ("Triton", r"triton error"),
        ("ONNX Runtime", r"onnxruntime|bfcarena"),
        ("TensorRT", r"tensorrt|\[trt\]"),
        ("PaddlePaddle", r"paddle"),
        ("MXNet", r"mxnet|storage_manager"),
        ("Caffe2", r"context_gpu\.cu"),
        ("NCCL", r"nccl"),
        ("JAX", r"\bjax|xlaruntimeerror"),
        ("TensorFlow", r"tensorflow"),
        ("PyTorch", r"torch|\bc10\b|\bthc|cuda driver error: |cufft error: "),
    )
]

# These errors only say that something else failed: another process, or an error that their own message holds.
_SECONDARY = re.compile(
    r"childfailederror|process(?:raised|exited)exception|calledprocesserror|broken(?:process)?pool|broken ?pipe"
    r"|nccl|gloo|dist(?:backend|network|store)error|connection ?(?:reset|closed|refused|aborted)|eoferror|queue\.empty"
    r"|exited unexpectedly|died unexpectedly|actordiederror|rayactorerror|raytaskerror|engine ?dead|cancellederror"
    r"|engine (?:core|process)|initialization failed|failed to (?:load model|create llama_context)"
    r"|caught \w+ in |graph execution error|in user code:|exception encountered when calling"
    r"|remotetraceback|simplifiedtraceback|unfilteredstacktrace|stacktracebeforetransformation"
)
_PROGRESS = re.compile(r"\b(?:step|epoch|iter|iteration|batch)[ :=\[]{1,3}[0-9]|loss\W{1,4}[0-9]|%\||s/step")
_AFTERMATH = re.compile(
    r"error|warn|exception|fail|fatal|abort|signal|sigterm|terminat|shut(?:ting)? ?down|nccl|::|0x[0-9a-f]{6}"
    r"|^(?:frame #|#[0-9]|wandb:|srun:|slurmstepd|buffer [0-9]|\W*$)|torch[./]distributed|allocator\.cc|\.so\b"
    r"|cuda_launch_blocking|torch_use_cuda_dsa|^(?:limit|inuse|maxinuse|numallocs|maxallocsize|reserved):"
)


class Match(NamedTuple):
    kind: FailureKind
    source: str
    start: int  # where in the line the telling words begin


def match_error(text: str) -> Match | None:
    if not _KEYWORDS.search(text) or _HARMLESS.search(text) or _MISTAKE.match(text) or _CODE.match(text):
        return None
    for rule, pattern, others in _COMPILED_RULES:
        if (found := pattern.search(text)) and all(other.search(text) for other in others):
            if _ADVICE.search(text[max(0, found.start() - 120) : found.start()]):
                return None
            return Match(rule.kind, rule.source or library_named_in(text) or "CUDA", found.start())
    return None


def library_named_in(text: str) -> str | None:
    return next((name for name, pattern in _LIBRARIES if pattern.search(text)), None)


def is_warning(before_error: str) -> bool:
    """Judge by the words before the error, since the error's own text can speak of warnings."""
    return bool(_WARNING.search(before_error)) and not _FATAL_WARNING.search(before_error)


def tells_of_recovery(text: str) -> bool:
    return bool(_RECOVERY.search(text))


def is_secondary(text: str) -> bool:
    return bool(_SECONDARY.search(text))


def is_ordinary_output(text: str, is_indented: bool) -> bool:
    """Whether a line shows that the job is alive. A dying job prints warnings, and indented stacks and buffers."""
    return bool(_PROGRESS.search(text)) or not (is_indented or _AFTERMATH.search(text))
