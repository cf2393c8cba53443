"""How a job of each library can be made to need less GPU memory."""

from gpuroom_core.wire.failure import Failure

_TRAINING = "Use a smaller batch, mixed precision or gradient checkpointing, or split the model over more GPUs."
_ARRAYS = "Work on the data in smaller pieces, use float32 in place of float64, and delete arrays that are not needed."
_BOOSTING = "Train on fewer rows or features, or with fewer bins and shallower trees."
_ADVICE = {
    "JAX": [
        "Use a smaller batch or bfloat16, or recompute activations with jax.checkpoint.",
        "JAX keeps to 75% of the GPU by default. If the job has the GPU to itself, raise that share with "
        "XLA_CLIENT_MEM_FRACTION=0.95 (XLA_PYTHON_CLIENT_MEM_FRACTION in older versions, and never both).",
        "On a shared GPU, set XLA_PYTHON_CLIENT_PREALLOCATE=false, so that JAX takes memory only as it needs it.",
    ],
    "TensorFlow": [
        "Use a smaller batch or mixed precision, and feed large arrays to the model in batches.",
        "TensorFlow takes nearly all of the GPU at its start. If anything else needs that GPU, set "
        "TF_FORCE_GPU_ALLOW_GROWTH=true.",
    ],
    "NCCL": [
        "NCCL allocates its buffers outside the framework's cache, so the cache must leave room for them. In PyTorch, "
        "call torch.cuda.empty_cache() before the first collective operation.",
        _TRAINING,
    ],
    "Triton": [
        "Triton loads its kernels outside the framework's cache, so the cache must leave room for them.",
        _TRAINING,
    ],
    "llama.cpp": [
        "Put fewer layers on the GPU (--n-gpu-layers, or num_gpu in Ollama).",
        "Use a shorter context (--ctx-size, or num_ctx in Ollama), or a smaller quantisation of the model.",
    ],
    "Transformers": [
        "Use a smaller model or a smaller quantisation, or give the job more GPUs.",
        "To keep a part of the model in the host's RAM, set llm_int8_enable_fp32_cpu_offload=True and pass a "
        "device_map.",
    ],
    "Accelerate": [
        "No batch size fits, so shorten the inputs, use mixed precision or gradient checkpointing, or split the model "
        "over more GPUs."
    ],
    "CuPy": [_ARRAYS],
    "Numba": [_ARRAYS],
    "PyCUDA": [_ARRAYS],
    "RAPIDS": [
        "Work on the data in smaller pieces, and load only the columns that you need.",
        "With cuDF, set CUDF_SPILL=on, which moves idle data to the host's RAM.",
    ],
    "XGBoost": ["Build the data as a QuantileDMatrix, lower max_bin or max_depth, or train on fewer rows."],
    "LightGBM": [_BOOSTING],
    "CatBoost": [_BOOSTING],
    "Faiss": [
        "Add and search in smaller batches, store the vectors as float16 (useFloat16), or use a compressed index.",
        "Make Faiss's scratch space smaller with StandardGpuResources.setTempMemory.",
    ],
    "ONNX Runtime": [
        "Use a smaller batch, smaller inputs or a float16 model.",
        "If you have set the CUDA provider's gpu_mem_limit, raise it.",
    ],
    "TensorRT": ["Use a smaller batch, smaller input shapes or a lower precision."],
    "CTranslate2": ["Use a smaller batch, a smaller beam, a smaller model or an 8-bit compute_type."],
}


def use_less_memory(failure: Failure | None) -> list[str]:
    if failure is None:
        return [_TRAINING]
    # An inference server's error is often PyTorch's, but advice about training would not help its user.
    library = failure.engine or failure.source
    if library == "vLLM":
        return _vllm_advice(failure)
    if library == "SGLang":
        return _sglang_advice(failure)
    return list(_ADVICE.get(library, [_TRAINING]))


def avoid_fragmentation(failure: Failure) -> str:
    if failure.has_expandable_segments:
        return "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets PyTorch reuse its scattered cache."
    return "Set PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:128, which keeps PyTorch from splitting its large blocks."


def _vllm_advice(failure: Failure) -> list[str]:
    smaller_model = "Use a quantised model, or split the model over more GPUs with --tensor-parallel-size."
    if failure.kind == "card_not_free":
        if failure.free_bytes and failure.total_bytes and (percent := 100 * failure.free_bytes // failure.total_bytes):
            return [f"To fit into the free memory, start vLLM with --gpu-memory-utilization {percent / 100} or less."]
        return ["To fit into the free memory, start vLLM with a lower --gpu-memory-utilization."]
    if failure.kind != "model_too_big":
        return [
            "Leave more room beside the KV cache with a lower --gpu-memory-utilization or --max-num-seqs.",
            smaller_model,
        ]
    length = f"--max-model-len {failure.max_tokens} or less" if failure.max_tokens else "a lower --max-model-len"
    return [
        f"Start vLLM with {length}.",
        "If the job has the GPU to itself, raise --gpu-memory-utilization, which makes the KV cache larger.",
        smaller_model,
    ]


def _sglang_advice(failure: Failure) -> list[str]:
    smaller_model = "Use a quantised model, or split the model over more GPUs with --tp-size."
    if failure.kind == "card_not_free":
        return ["Give SGLang GPUs that have the same amount of free memory."]
    # SGLang's own errors say that its KV cache is too small. PyTorch's say that the cache left too little room.
    if failure.source == "SGLang":
        return [
            "Raise --mem-fraction-static, which makes the KV cache larger, or lower --context-length.",
            smaller_model,
        ]
    return ["Leave more room beside the KV cache with a lower --mem-fraction-static.", smaller_model]
