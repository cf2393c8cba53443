"""Follow the job's variables into containers and attributes, and name the path to each object."""

from __future__ import annotations

import gc
import sys
from collections import deque
from contextlib import suppress
from types import FrameType, FunctionType, GeneratorType, MethodType, ModuleType, TracebackType
from typing import Any, Iterator, List, NamedTuple, Tuple

from gpuroom_probe.frames import is_safe_to_read, is_user_file, is_user_frame, local_variables, module_name
from gpuroom_probe.objects import (
    AttributeReader,
    builtin_attribute,
    class_attributes,
    class_module,
    class_name,
    is_a,
    named_items,
)

_CONTAINERS = (list, tuple, dict, set, frozenset, deque)
# All that a longer container holds is charged to the container. In a shorter one, such as a list of callbacks, the
# attributes of the items get names of their own.
_SHORT_CONTAINER_ITEMS = 8
_MAX_NAME_CHARS = 200


class Path(NamedTuple):
    """How an object is reached. It never holds a key of a dict, because a key can be the job's data."""

    name: str
    files: tuple[str, ...]  # the user's files in which a line may add to it, the most likely first
    kind: str = "tensors"
    container: str | None = None  # the type of the container that `name` refers to
    fixed: bool = False  # whether everything below keeps this name
    model: Path | None = None  # the path of the outermost `nn.Module` above

    def attribute(self, name: str, file: str | None = None) -> Path:
        if self.fixed:
            return self
        step = "[…]" if name.isdecimal() else f".{name}"
        full_name = f"{self.name}{'[…]' if self.container else ''}{step}"[-_MAX_NAME_CHARS:]
        files = (file, *self.files)[:4] if file and file not in self.files else self.files
        return Path(full_name, files, self.kind, model=self.model)


Found = Iterator[Tuple[Path, Any]]
Variables = List[Tuple[Path, Any]]


def root_variables(stacks: list[list[FrameType]]) -> Iterator[Variables]:
    """Groups of variables. An earlier group has the better names, so it is followed to its end before the next."""
    own: Variables = []
    selves: Variables = []
    library_frames: list[Variables] = []
    namespaces = {id(each): each for each in _user_modules()}
    for stack in stacks:
        in_forward = False
        for frame in stack:
            in_forward |= frame.f_code.co_name.endswith("_call_impl") and module_name(frame).startswith("torch.nn.")
            if is_user_frame(frame):
                namespaces[id(frame.f_globals)] = frame.f_globals
                for path, value in _frame_variables(frame, (frame.f_code.co_filename,), in_forward=in_forward):
                    (selves if path.name == "self" else own).append((path, value))
            else:
                library_frames.append(_frame_variables(frame, (), in_forward=in_forward))
    stack_files = tuple(dict.fromkeys(each.f_code.co_filename for each in stacks[0] if is_user_frame(each)))
    shared = [
        (Path(name, (*_file_of(namespace), *stack_files)[:4]), value)
        for namespace in namespaces.values()
        for name, value in named_items(namespace).items()
        if not name.startswith("__")
    ]
    # A notebook keeps the results of its cells as `_`, `_7` and so on. A name that the user chose is better.
    yield [*(each for each in shared if not each[0].name.startswith("_")), *own]
    yield [*selves, *(each for each in shared if each[0].name.startswith("_"))]
    # The outer frames of a library own the data, and the inner ones only have it as an argument.
    yield from library_frames
    yield [(Path("sys.last_traceback", (), fixed=True), vars(sys).get("last_traceback"))]


def _frame_variables(frame: FrameType, files: tuple[str, ...], *, in_forward: bool) -> Variables:
    """The variables of a `forward` end with the step, even a list that grows. In a library they need no names."""
    return [
        (Path(name if files else "", files, "activations", fixed=not files), value)
        if in_forward and name != "self"
        else (Path(name, files), value)
        for name, value in local_variables(frame).items()
    ]


def _user_modules() -> Iterator[dict[str, Any]]:
    for name, module in list(sys.modules.items()):
        if is_a(module, ModuleType):
            namespace = builtin_attribute(ModuleType, "__dict__", module)
            if name == "__main__" or (_file_of(namespace) and not name.startswith("gpuroom")):
                yield namespace


def _file_of(namespace: dict[str, Any]) -> tuple[str, ...]:
    path = dict.get(namespace, "__file__")
    return (path,) if type(path) is str and path.endswith(".py") and is_user_file(path) else ()


class ReferenceReader:
    """Lists what an object refers to. It does not enter modules or the classes of libraries, which lead everywhere."""

    def __init__(self, torch: Any) -> None:
        self._module_class, self._optimizer_class = torch.nn.Module, torch.optim.Optimizer
        self._attributes = AttributeReader()
        self._class_files: dict[int, str | None] = {}

    def is_optimizer(self, value: object) -> bool:
        return is_a(value, self._optimizer_class)

    def references(self, path: Path, value: Any) -> Found:
        kind = type(value)
        if is_a(value, ModuleType):
            return
        if is_a(value, type):
            if self._class_file(value):
                named = path if path.fixed else Path(class_name(value), path.files)
                yield from (
                    (named.attribute(name, self._class_file(value)), item) for name, item in class_attributes(value)
                )
        elif kind is FunctionType:
            yield from _captured_variables(path, value)
        elif kind is MethodType:
            yield from ((path, value.__self__), (path, value.__func__))
        elif kind is TracebackType:
            yield from ((path._replace(fixed=True), each) for each in (value.tb_frame, value.tb_next))
        elif kind is FrameType or kind is GeneratorType:
            frame = value if kind is FrameType else None if value.gi_running else value.gi_frame
            if frame and is_safe_to_read([frame]):
                yield from ((path.attribute(name), item) for name, item in local_variables(frame).items())
        elif is_a(value, self._module_class):
            yield from self._module_references(path, value)
        else:
            yield from self._plain_references(path, value)

    def _module_references(self, path: Path, module: Any) -> Found:
        path, file = path._replace(model=path.model or path), self._class_file(type(module))
        for name, item in self._attributes.read(module).items():
            if name == "_modules" and is_a(item, dict):
                yield from (
                    (path.attribute(child_name, file), child) for child_name, child in named_items(item).items()
                )
            elif name == "_buffers" and is_a(item, dict):
                yield from ((path.attribute(each, file), buffer) for each, buffer in named_items(item).items())
            else:
                yield path.attribute(name, file), item

    def _plain_references(self, path: Path, value: Any) -> Found:
        if self.is_optimizer(value):
            path = path._replace(kind="optimizer_state", fixed=True)
        attributes, file = self._attributes.read(value), self._class_file(type(value))
        yield from ((path.attribute(name, file), item) for name, item in attributes.items())
        # This covers containers written in C, such as a list or an `lru_cache`, without calling any method of theirs.
        items = gc.get_referents(value)
        if attributes:
            named = {id(item) for item in (*attributes.values(), self._attributes.instance_dict(value))}
            items = [item for item in items if id(item) not in named]
        if is_a(value, _CONTAINERS) and not path.fixed:
            length = next(base for base in _CONTAINERS if is_a(value, base)).__len__(value)
            container = path.container or class_name(type(value))
            path = path._replace(container=container, fixed=length > _SHORT_CONTAINER_ITEMS)
        elif attributes:
            path = path._replace(fixed=True)
        yield from ((path, item) for item in items)

    def _class_file(self, kind: type) -> str | None:
        """The file that defines the class, or None if it belongs to a library."""
        if id(kind) not in self._class_files:
            attributes = list(builtin_attribute(type, "__dict__", kind).values())
            methods = [each for each in attributes if type(each) is FunctionType]
            files = [each.__code__.co_filename for each in methods if is_user_file(each.__code__.co_filename)]
            self._class_files[id(kind)] = (
                files[0] if files else "<string>" if class_module(kind) == "__main__" else None
            )
        return self._class_files[id(kind)]


def _captured_variables(path: Path, function: FunctionType) -> Found:
    code = function.__code__
    files = (code.co_filename,) if is_user_file(code.co_filename) else ()
    defaults = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ()))
    captured = {**dict(defaults), **(function.__kwdefaults__ or {})}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        with suppress(ValueError):  # The variable has no value yet.
            captured[name] = cell.cell_contents
    for name, value in captured.items():
        yield (Path(name, files) if files and not path.fixed else path), value
    yield from ((path.attribute(name), value) for name, value in named_items(function.__dict__).items())
