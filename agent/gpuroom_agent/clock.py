"""A clock that is shared by all processes of a machine and never jumps."""

import time

# CLOCK_BOOTTIME keeps counting during suspend. macOS does not have it, but only the demo runs there.
_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


def uptime_s() -> float:
    return time.clock_gettime(_CLOCK)


def boot_epoch_s() -> float:
    """The time of boot according to the current wall clock. Add `uptime_s()` to get the current time."""
    return time.time() - uptime_s()
