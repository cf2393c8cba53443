"""Choose a GPU with room, from a notebook or a script.

    import gpuroom

    gpuroom.pick(mem="10G")  # before CUDA starts

The names in `__all__` are the whole public Python API.
"""

from typing import TYPE_CHECKING, Any

from gpuroom_core import __version__
from gpuroom_core.errors import GpuroomError, NoRoom

if TYPE_CHECKING:
    from gpuroom.launch.python_api import Placement, claim, pick

__all__ = ["GpuroomError", "NoRoom", "Placement", "__version__", "claim", "pick"]


def __getattr__(name: str) -> Any:
    # Import lazily: every command imports this package, and most do not need the Python API.
    if name not in __all__:
        raise AttributeError(f"module 'gpuroom' has no attribute {name!r}")
    from gpuroom.launch import python_api

    return getattr(python_api, name)
