"""The exporters' metrics: their names, their units, and which values are real."""

import re
from functools import lru_cache
from typing import Literal, NamedTuple

from gpuroom_core.units import MAX_BYTES, MIB

DCGM, AMD = "dcgm-exporter", "device-metrics-exporter"

Quantity = Literal[
    "used_bytes",
    "free_bytes",
    "reserved_bytes",
    "total_bytes",
    "utilization_ratio",
    "engine_ratio",
    "memory_utilization_ratio",
    "temperature_celsius",
    "hotspot_celsius",
    "power_watts",
    "package_watts",
    "sm_clock_mhz",
    "memory_clock_mhz",
    "ecc_errors",
    "is_healthy",
    "energy_count",
]


class Metric(NamedTuple):
    exporter: str
    quantity: Quantity
    factor: float
    highest: float
    lowest: float = 0

    def convert(self, exported: float) -> float | None:
        """None for NaN, and for the numbers that mean "no value".

        Those are near the largest integer of 16, 32 or 64 bits. AMD's exporter also writes 0 for a missing sensor.
        """
        return exported * self.factor if self.lowest <= exported <= self.highest else None


_MAX_MIB, _MAX_CELSIUS, _MAX_WATTS, _MAX_MHZ, _MAX_ERRORS = MAX_BYTES // MIB, 200, 10_000, 50_000, 2**30

_DCGM_METRICS = {
    "DCGM_FI_DEV_FB_USED": Metric(DCGM, "used_bytes", MIB, _MAX_MIB),
    "DCGM_FI_DEV_FB_FREE": Metric(DCGM, "free_bytes", MIB, _MAX_MIB),
    "DCGM_FI_DEV_FB_RESERVED": Metric(DCGM, "reserved_bytes", MIB, _MAX_MIB),
    "DCGM_FI_DEV_FB_TOTAL": Metric(DCGM, "total_bytes", MIB, _MAX_MIB, 1),
    "DCGM_FI_DEV_GPU_UTIL": Metric(DCGM, "utilization_ratio", 0.01, 100),
    "DCGM_FI_PROF_GR_ENGINE_ACTIVE": Metric(DCGM, "engine_ratio", 1, 1.1),  # The margin is for rounding.
    "DCGM_FI_DEV_MEM_COPY_UTIL": Metric(DCGM, "memory_utilization_ratio", 0.01, 100),
    "DCGM_FI_DEV_GPU_TEMP": Metric(DCGM, "temperature_celsius", 1, _MAX_CELSIUS, 1),
    "DCGM_FI_DEV_POWER_USAGE": Metric(DCGM, "power_watts", 1, _MAX_WATTS, 0.1),
    "DCGM_FI_DEV_SM_CLOCK": Metric(DCGM, "sm_clock_mhz", 1, _MAX_MHZ),
    "DCGM_FI_DEV_MEM_CLOCK": Metric(DCGM, "memory_clock_mhz", 1, _MAX_MHZ),
    "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL": Metric(DCGM, "ecc_errors", 1, _MAX_ERRORS),
    "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION": Metric(DCGM, "energy_count", 1, 9e18, 1),
}
# AMD's manual says MB, but a card of 192 GiB has a total of 196,592, so the unit is MiB.
_AMD_METRICS = {
    "gpu_used_vram": Metric(AMD, "used_bytes", MIB, _MAX_MIB),
    "gpu_free_vram": Metric(AMD, "free_bytes", MIB, _MAX_MIB),
    "gpu_total_vram": Metric(AMD, "total_bytes", MIB, _MAX_MIB, 1),
    "gpu_gfx_activity": Metric(AMD, "utilization_ratio", 0.01, 100),
    "gpu_umc_activity": Metric(AMD, "memory_utilization_ratio", 0.01, 100),
    "gpu_edge_temperature": Metric(AMD, "temperature_celsius", 1, _MAX_CELSIUS, 1),
    "gpu_junction_temperature": Metric(AMD, "hotspot_celsius", 1, _MAX_CELSIUS, 1),
    "gpu_power_usage": Metric(AMD, "power_watts", 1, _MAX_WATTS, 0.1),
    "gpu_package_power": Metric(AMD, "package_watts", 1, _MAX_WATTS, 0.1),
    "gpu_health": Metric(AMD, "is_healthy", 1, 1),
    "gpu_energy_consumed": Metric(AMD, "energy_count", 1, 9e18, 1),
}
# AMD's exporter can put a prefix such as `amd_` before each name. PromQL reads this pattern too.
NAME_PATTERN = f"{'|'.join(_DCGM_METRICS)}|[a-zA-Z0-9_]*({'|'.join(_AMD_METRICS)})"


@lru_cache(maxsize=1024)
def find_metric(name: str) -> Metric | None:
    found = re.fullmatch(NAME_PATTERN, name)
    return None if not found else _AMD_METRICS[found[1]] if found[1] else _DCGM_METRICS[name]
