"""Replay a recorded source through the tracker and the alert rules, for `gpuroom analyze`."""
