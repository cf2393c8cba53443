"""Wait until the job itself imports a module."""

from __future__ import annotations

import sys

from gpuroom_probe.records import Guard

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any, Callable


class ImportWatcher:
    """A finder for `sys.meta_path` that finds nothing itself. It calls a function after a module has been loaded."""

    def __init__(self, callbacks: dict[str, Callable[[Any], None]]) -> None:
        self._callbacks = callbacks

    def start(self) -> None:
        for name in list(self._callbacks):
            if sys.modules.get(name):
                self._call_back(name, sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: Any = None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in self._callbacks:
            return None
        with Guard(f"waiting for {name}"):
            for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
                spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    # Only a loader with a path belongs to this one module. Others are shared, and must not be changed.
                    if hasattr(spec.loader, "path"):
                        self._watch_loader(name, spec.loader)
                    return spec
        return None

    def _watch_loader(self, name: str, loader: Any) -> None:
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            execute(module)
            self._call_back(name, module)

        # Python leaves the frames of this file out of the tracebacks and the warnings of an import.
        exec_module.__code__ = exec_module.__code__.replace(co_filename="<frozen importlib._bootstrap>")
        loader.exec_module = exec_module

    def _call_back(self, name: str, module: ModuleType) -> None:
        with Guard(f"attaching to {name}"):
            if name in self._callbacks:
                self._callbacks.pop(name)(module)
