"""Turn the [alerts] section into the policy for the alert rules."""

from collections.abc import Callable
from typing import Any, TypeVar

from msgspec import structs

from gpuroom.config.schema import AlertsSection, ThresholdKeys
from gpuroom_core.alerts.thresholds import AlertPolicy, Override, Thresholds
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import parse_bytes, parse_duration_s, parse_size

T = TypeVar("T")
# How far below `near_oom` an alert resolves, unless that is set too.
_RESOLVE_GAP_RATIO = 0.05


def parse_key(key: str, value: Any, parse: Callable[[Any], T]) -> T:
    try:
        return parse(value)
    except GpuroomError as error:
        raise GpuroomError(f"In the config, `{key}`: {error}") from None


def _parse_ratio(value: str | float) -> float:
    ratio = parse_size(value).card_ratio if isinstance(value, str) else value
    if not 0 < ratio <= 1:
        raise GpuroomError('Write a share of the card, such as "90%".')
    return ratio


_KEYS: dict[str, tuple[str, Callable[[Any], object]]] = {
    "near_oom": ("near_oom_ratio", _parse_ratio),
    "near_oom_critical": ("near_oom_critical_ratio", _parse_ratio),
    "near_oom_resolve": ("near_oom_resolve_ratio", _parse_ratio),
    "startup": ("startup_s", parse_duration_s),
    "flat": ("flat_s", parse_duration_s),
    "leak_horizon": ("leak_horizon_s", parse_duration_s),
    "leak_critical": ("leak_critical_s", parse_duration_s),
    "idle_holder_size": ("idle_holder_bytes", parse_bytes),
    "idle_holder_after": ("idle_holder_s", parse_duration_s),
    "stray_context_size": ("stray_context_bytes", parse_bytes),
    "stray_context_after": ("stray_context_s", parse_duration_s),
    "idle_allocation_after": ("idle_allocation_s", parse_duration_s),
    "node_down_after": ("node_down_s", parse_duration_s),
    "disabled": ("disabled", tuple),
}


def build_policy(section: AlertsSection) -> AlertPolicy:
    defaults = _checked(Thresholds(**_changes(section)))
    overrides = tuple(Override(_changes(entry), entry.node, entry.user) for entry in section.overrides)
    for override in overrides:
        _checked(structs.replace(defaults, **override.changes))
    return AlertPolicy(defaults, overrides)


def _changes(keys: ThresholdKeys) -> dict[str, Any]:
    changes: dict[str, Any] = {
        name: parse_key(f"alerts.{key}", value, parse)
        for key, (name, parse) in _KEYS.items()
        if (value := getattr(keys, key)) is not None
    }
    if "near_oom_ratio" in changes:
        changes.setdefault("near_oom_resolve_ratio", max(0.0, changes["near_oom_ratio"] - _RESOLVE_GAP_RATIO))
    return changes


def _checked(limits: Thresholds) -> Thresholds:
    if limits.near_oom_resolve_ratio >= limits.near_oom_ratio:
        raise GpuroomError("In the config, `near_oom_resolve` must be below `near_oom`, or the alert would flap.")
    return limits
