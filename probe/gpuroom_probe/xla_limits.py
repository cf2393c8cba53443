"""Cap JAX and TensorFlow. Each reads its share of the GPU once, and the probe changes what it reads."""

from __future__ import annotations

import os

from gpuroom_probe.limits import allowed_ratio, read_limits, set_cap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Every version of JAX reads the old name. A version that knows both names stops if both are set.
JAX_OLD_VARIABLE, JAX_NEW_VARIABLE = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"


def limit_jax(xla_client: Any) -> None:
    """`run` has set the share in a variable, but a script can set it again, under either name."""

    def attach() -> None:
        ratio, read_options = allowed_ratio(read_limits()), xla_client.generate_pjrt_gpu_plugin_options

        def generate_pjrt_gpu_plugin_options() -> Any:
            if os.environ.get(JAX_NEW_VARIABLE) and os.environ.get(JAX_OLD_VARIABLE) == str(ratio):
                del os.environ[JAX_OLD_VARIABLE]
            options = read_options()
            set_cap("JAX", lambda: _lower_jax_share(options, ratio))
            return options

        xla_client.generate_pjrt_gpu_plugin_options = generate_pjrt_gpu_plugin_options

    set_cap("JAX", attach)


def _lower_jax_share(options: dict[str, Any], ratio: float) -> str:
    if options.get("allocator", "default") not in ("default", "bfc"):
        raise NotImplementedError(f"the allocator '{options['allocator']}' is not supported")
    own_ratio = options.get("memory_fraction", ratio)
    options["memory_fraction"] = min(own_ratio, ratio)
    return "capped" if own_ratio == ratio else "own_cap" if own_ratio < ratio else "lowered"


def limit_tensorflow(context_module: Any) -> None:
    """TensorFlow has no variable for a cap. Its public function for one would make `set_memory_growth` fail."""

    def attach() -> None:
        ratio, read_config = allowed_ratio(read_limits()), context_module.Context.config.fget
        reported = set()

        def lower_share(config: Any) -> str | None:
            state = _lower_tensorflow_share(config.gpu_options, ratio)
            if state in reported:  # TensorFlow builds its config again for many function calls.
                return None
            reported.add(state)
            return state

        def config(context: Any) -> Any:
            built = read_config(context)
            set_cap("TensorFlow", lambda: lower_share(built))
            return built

        context_module.Context.config = property(config)

    set_cap("TensorFlow", attach)


def _lower_tensorflow_share(gpu_options: Any, ratio: float) -> str:
    # TensorFlow refuses a share beside logical devices, even if those have no sizes.
    if gpu_options.experimental.virtual_devices:
        return "own_devices"
    own_ratio = gpu_options.per_process_gpu_memory_fraction or ratio
    gpu_options.per_process_gpu_memory_fraction = min(own_ratio, ratio)
    return "capped" if own_ratio == ratio else "own_cap" if own_ratio < ratio else "lowered"
