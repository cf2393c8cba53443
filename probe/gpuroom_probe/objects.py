"""Read the job's objects without running any of its code.

`getattr`, `isinstance`, `vars`, `str` and iteration can all call a property or a special method that the job has
defined. These functions use only descriptors that Python itself implements.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Iterator

GetSetDescriptorType, MemberDescriptorType = type(vars(type)["__name__"]), type(vars(slice)["start"])


def is_a(value: object, kind: type | tuple[type, ...]) -> bool:
    return issubclass(type(value), kind)


def builtin_attribute(owner: type, name: str, value: object) -> Any:
    """The attribute as the built-in class `owner` defines it, even if a subclass overrides it."""
    return owner.__dict__[name].__get__(value)


def class_name(kind: type) -> str:
    return str(builtin_attribute(type, "__name__", kind))


def class_module(kind: type) -> str:
    name = builtin_attribute(type, "__module__", kind)
    return name if type(name) is str else ""


def class_attributes(kind: type) -> Iterator[tuple[str, Any]]:
    """Those of the class first, then those of its bases."""
    for base in builtin_attribute(type, "__mro__", kind):
        yield from list(builtin_attribute(type, "__dict__", base).items())


class AttributeReader:
    """Reads the `__dict__` and the slots of instances. It remembers each class, so use it for one inspection only."""

    def __init__(self) -> None:
        # By id, because hashing a class can call its metaclass.
        self._descriptors: dict[int, list[tuple[str, Any]]] = {}

    def read(self, value: object) -> dict[str, Any]:
        fields = self._fields(value)
        instance_dict = fields.pop("__dict__", None)
        # The attributes of a dict that is its own `__dict__` are its keys, which can be the job's data.
        has_attributes = is_a(instance_dict, dict) and instance_dict is not value
        return {**fields, **named_items(instance_dict)} if has_attributes else fields

    def instance_dict(self, value: object) -> object:
        return self._fields(value).get("__dict__")

    def _fields(self, value: object) -> dict[str, Any]:
        kind = type(value)
        if id(kind) not in self._descriptors:
            self._descriptors[id(kind)] = [
                (name, each)
                for name, each in class_attributes(kind)
                if name != "__weakref__"
                and (type(each) is MemberDescriptorType or (name == "__dict__" and type(each) is GetSetDescriptorType))
            ]
        found = {}
        for name, descriptor in self._descriptors[id(kind)]:
            try:
                found[name] = descriptor.__get__(value)
            except (AttributeError, TypeError):  # a slot that is not set
                continue
        return found


def named_items(mapping: Any) -> dict[str, Any]:
    return {key: item for key, item in list(dict.items(mapping)) if type(key) is str}
