"""Choose a GPU with room, or explain an OOM, from a notebook or a script.

    import gpuroom

    gpuroom.pick(mem="10G")  # before CUDA starts
    gpuroom.watch()  # explains an OOM in this process

The names in `__all__` are the whole public Python API.
"""

from typing import TYPE_CHECKING, Any

from gpuroom_core import __version__
from gpuroom_core.errors import GpuroomError, NoRoom

if TYPE_CHECKING:
    from gpuroom.launch.python_api import Placement, claim, pick
    from gpuroom.launch.watching import load_ipython_extension as load_ipython_extension
    from gpuroom.launch.watching import watch

__all__ = ["GpuroomError", "NoRoom", "Placement", "__version__", "claim", "pick", "watch"]


def __getattr__(name: str) -> Any:
    # Import lazily: every command imports this package, and most do not need the Python API.
    if name in ("watch", "load_ipython_extension"):  # IPython calls the second for `%load_ext gpuroom`.
        from gpuroom.launch import watching

        return getattr(watching, name)
    if name not in __all__:
        raise AttributeError(f"module 'gpuroom' has no attribute {name!r}")
    from gpuroom.launch import python_api

    return getattr(python_api, name)
