"""Find the line of the user's source that makes a variable grow."""

import ast
import re
import warnings
from collections.abc import Callable, Iterator

from msgspec import structs

from gpuroom_core.wire.failure import SourceLine
from gpuroom_core.wire.probe import FoundHolder
from gpuroom_core.wire.run_facts import Holder

ReadSource = Callable[[str], list[str]]  # the lines of a file, or none if it cannot be read

_ADDING_METHODS = frozenset(
    ("append", "appendleft", "extend", "add", "insert", "put", "put_nowait", "setdefault", "update", "push")
)
_JOINING_FUNCTIONS = frozenset(("cat", "concat", "concatenate", "stack", "vstack", "hstack"))
_BEST_FIRST = ("adding", "summing", "reassigning")


class GrowthFinder:
    def __init__(self, read_source: ReadSource) -> None:
        self._read_source = read_source
        self._changes: dict[str, list[tuple[str, str, int]]] = {}

    def describe(self, found: FoundHolder, failing: SourceLine | None) -> Holder:
        """The holder, with the line that adds to it. It takes the name of an alias if only that has such a line."""
        holder = Holder(**{name: getattr(found, name) for name in Holder.__struct_fields__})
        files = list(dict.fromkeys([*found.files, *([failing.file] if failing and found.files else [])]))
        if found.kind == "activations" or (found.kind != "tensors" and not found.container):
            return holder
        for name in (found.name, *found.aliases):
            # In `runs[…].history.values`, any of the three can be the one that grows. The last is the most exact.
            for part in reversed(re.findall(r"\w+", name)):
                for file in files:
                    if change := self._best_change(file, part, found, failing):
                        return structs.replace(
                            holder, name=name, grows_by=change[0], grows_at=SourceLine(file, change[1])
                        )
        return holder

    def _best_change(self, file: str, name: str, holder: Holder, failing: SourceLine | None) -> tuple[str, int] | None:
        if file not in self._changes:
            self._changes[file] = _find_changes("".join(self._read_source(file)))
        # Without a graph, a sum or a new value replaces the old tensor and keeps nothing.
        kinds = _BEST_FIRST if holder.graphs else _BEST_FIRST[:1]
        near_line = failing.line if failing and failing.file == file else 0
        changes = [(kind, line) for changed, kind, line in self._changes[file] if changed == name and kind in kinds]
        return min(changes, key=lambda each: (_BEST_FIRST.index(each[0]), abs(each[1] - near_line)), default=None)


def _find_changes(source: str) -> list[tuple[str, str, int]]:
    """The name, the kind of change and the line, for each statement that can keep something."""
    try:
        with warnings.catch_warnings(action="ignore"):
            # A notebook's cell can hold commands such as `%time`, which are not Python.
            tree = ast.parse(re.sub(r"(?m)^(\s*)[%!](?=[%a-z])", r"\1pass #", source))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    return [
        (name, kind, node.lineno)
        for node in ast.walk(tree)
        if isinstance(node, ast.Call | ast.AugAssign | ast.Assign)
        for name, kind in _changes_of(node)
        if name
    ]


def _changes_of(node: ast.Call | ast.AugAssign | ast.Assign) -> Iterator[tuple[str | None, str]]:
    if isinstance(node, ast.Call):
        if isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING_METHODS:
            yield _last_name(node.func.value), "adding"
    elif isinstance(node, ast.AugAssign):
        yield _last_name(node.target), "adding" if isinstance(node.value, ast.List | ast.ListComp) else "summing"
    else:
        used = {_last_name(each) for each in ast.walk(node.value) if isinstance(each, ast.Name | ast.Attribute)}
        for target in [each for whole in node.targets for each in getattr(whole, "elts", [whole])]:
            name = _last_name(target)
            if name in used and used & _JOINING_FUNCTIONS:
                yield name, "adding"
            elif name in used:
                yield name, "summing" if isinstance(node.value, ast.BinOp) else "reassigning"
            elif isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
                yield name, "adding"


def _last_name(node: ast.AST) -> str | None:
    """`history` for `history`, `self.history`, `history["loss"]` and `history.setdefault("loss", [])`."""
    while isinstance(node, ast.Subscript | ast.Call):
        node = node.value if isinstance(node, ast.Subscript) else getattr(node.func, "value", node.func)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None
