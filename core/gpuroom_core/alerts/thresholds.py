"""The thresholds of the alert rules, and their overrides by node or user."""

from fnmatch import fnmatchcase
from typing import Any

from msgspec import Struct, structs

from gpuroom_core.units import DAY_S, GIB, HOUR_S, MINUTE_S


class Thresholds(Struct, frozen=True):
    near_oom_ratio: float = 0.90
    near_oom_critical_ratio: float = 0.97
    near_oom_resolve_ratio: float = 0.85
    startup_s: float = 5 * MINUTE_S
    flat_s: float = 10 * MINUTE_S
    leak_horizon_s: float = 7 * DAY_S
    leak_critical_s: float = 10 * MINUTE_S
    idle_holder_bytes: int = 2 * GIB
    idle_holder_s: float = 1 * HOUR_S
    stray_context_bytes: int = 1200 * 2**20  # PyTorch before CUDA 11.7 opened contexts of over 1,000 MiB
    stray_context_s: float = 2 * MINUTE_S
    idle_allocation_s: float = 30 * MINUTE_S
    node_down_s: float = 30
    disabled: tuple[str, ...] = ()


class Override(Struct, frozen=True):
    changes: dict[str, Any]
    node: str = "*"
    user: str | None = None


class AlertPolicy(Struct, frozen=True):
    defaults: Thresholds = Thresholds()
    overrides: tuple[Override, ...] = ()

    def thresholds(self, node: str, user: str | None = None) -> Thresholds:
        """Later overrides win."""
        result = self.defaults
        for override in self.overrides:
            same_user = override.user is None or (user is not None and fnmatchcase(user, override.user))
            if same_user and fnmatchcase(node, override.node):
                result = structs.replace(result, **override.changes)
        return result

    def lowest_ratio(self) -> float:
        """Below this ratio of used memory, `near_oom` cannot fire for any node or user."""
        lowest = min(self.defaults.near_oom_ratio, self.defaults.near_oom_resolve_ratio)
        for override in self.overrides:
            changes = override.changes
            lowest = min(lowest, changes.get("near_oom_ratio", 1), changes.get("near_oom_resolve_ratio", 1))
        return lowest
