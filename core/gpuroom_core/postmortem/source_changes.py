"""List the statements of a source file that can make a variable keep more and more tensors."""

import ast
import re
import warnings
from collections.abc import Iterator
from typing import Literal, NamedTuple

ChangeKind = Literal["adding", "summing", "reassigning"]

_ADDING_METHODS = frozenset(
    ("append", "appendleft", "extend", "add", "insert", "put", "put_nowait", "setdefault", "update", "push")
)
_JOINING_FUNCTIONS = frozenset(("cat", "concat", "concatenate", "stack", "vstack", "hstack"))
_RETURN_NO_TENSOR = frozenset(("item", "numpy", "tolist", "float", "int", "len", "str", "time"))


class Change(NamedTuple):
    name: str
    kind: ChangeKind
    line: int
    scope: range  # the lines of the function or module around it


def find_changes(source: str) -> list[Change]:
    """Empty if the source cannot be parsed, as when it is written for a newer Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            # A notebook's cell can hold commands such as `%time`, which are not Python.
            tree = ast.parse(re.sub(r"(?m)^([ \t]*)[%!](?=[%a-z])", r"\1pass #", source))
        return list(_changes_below(tree, None, range(source.count("\n") + 2)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []


def _changes_below(parent: ast.AST, loop: ast.For | ast.While | None, scope: range) -> Iterator[Change]:
    for node in ast.iter_child_nodes(parent):
        for target, kind in _changes_of(node, loop):
            name = _last_name(target)
            # Outside a loop, or after a fresh value in each round, a plain variable starts again and cannot grow.
            if name and (
                kind == "adding" or not isinstance(target, ast.Name) or (loop and not _resets(loop.body, name))
            ):
                yield Change(name, kind, target.lineno, scope)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _changes_below(node, None, range(node.lineno, (node.end_lineno or node.lineno) + 1))
        else:
            yield from _changes_below(node, node if isinstance(node, ast.For | ast.While) else loop, scope)


def _changes_of(node: ast.AST, loop: ast.For | ast.While | None) -> Iterator[tuple[ast.expr, ChangeKind]]:
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _ADDING_METHODS:
        if node.keywords or any(_can_be_tensor(value, loop) for value in node.args):
            yield node.func.value, "adding"
    elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add) and _can_be_tensor(node.value, loop):
        yield node.target, "adding" if isinstance(node.value, ast.List | ast.ListComp) else "summing"
    elif isinstance(node, ast.Assign) and _can_be_tensor(node.value, loop):
        used = _names_in(node.value)
        for target in _targets(node):
            if _last_name(target) not in used:
                if isinstance(target, ast.Subscript) and not isinstance(target.slice, ast.Constant):
                    yield target, "adding"
            elif used & _JOINING_FUNCTIONS:
                yield target, "adding"
            else:
                yield target, "summing" if isinstance(node.value, ast.BinOp) else "reassigning"


def _can_be_tensor(value: ast.expr, loop: ast.For | ast.While | None) -> bool:
    if isinstance(value, ast.Call):
        # `x.float()` is a tensor, and `float(x)` is not.
        is_conversion = isinstance(value.func, ast.Attribute) and value.func.attr in ("float", "int")
        return is_conversion or _last_name(value.func) not in _RETURN_NO_TENSOR
    if isinstance(value, ast.Name) and isinstance(loop, ast.For) and isinstance(loop.iter, ast.Call):
        counter = getattr(loop.target, "elts", [loop.target])[0]
        return not (_last_name(loop.iter.func) in ("range", "enumerate") and _last_name(counter) == value.id)
    return not isinstance(value, ast.Constant | ast.JoinedStr)


def _resets(body: list[ast.stmt], name: str) -> bool:
    """Whether these statements always give the variable a value that does not come from its old one."""
    return any(
        _resets(node.body, name)
        if isinstance(node, ast.With)
        else isinstance(node, ast.Assign)
        and name in map(_last_name, _targets(node))
        and name not in _names_in(node.value)
        for node in body
    )


def _targets(node: ast.Assign) -> list[ast.expr]:
    return [each for whole in node.targets for each in getattr(whole, "elts", [whole])]


def _names_in(value: ast.expr) -> set[str | None]:
    return {_last_name(each) for each in ast.walk(value) if isinstance(each, ast.Name | ast.Attribute)}


def _last_name(node: ast.AST) -> str | None:
    """`history` for `history`, `self.history`, `history["loss"]` and `history.setdefault("loss", [])`."""
    while isinstance(node, ast.Subscript | ast.Call):
        node = node.value if isinstance(node, ast.Subscript) else getattr(node.func, "value", node.func)
    return node.attr if isinstance(node, ast.Attribute) else node.id if isinstance(node, ast.Name) else None
