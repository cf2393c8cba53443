"""How long a driver may take before it counts as hung. `list_gpus.py` has the same figures, as it imports nothing."""

# For one call. It leaves time to name a hung GPU within 10 s, and outlasts the stalls of a busy driver.
HANG_S = 6.0
# For one step of the start: nvmlInit, or the first handle of a GPU. Without persistence mode, each takes seconds.
START_S = 60.0
# After this long, a user is told that the driver is slow to start.
SLOW_START_S = 3.0
SLOW_START_NOTE = (
    "The driver is slow to start, and gpuroom is waiting for it. "
    "To avoid this wait, turn on persistence mode with `sudo nvidia-smi -pm 1`."
)
