"""A clock that is shared by all processes of a machine and never jumps."""

import time

# CLOCK_BOOTTIME goes on during suspend. macOS, where only the demo runs, lacks it.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime_s() -> float:
    return time.clock_gettime(_CLOCK)


def boot_epoch_s() -> float:
    """Add `uptime_s()` to get the time of day, as the wall clock has it now."""
    return time.time() - uptime_s()
