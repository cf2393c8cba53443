"""Turn samples into readings, envelopes and recordings, for every source: NVML, a log or a simulation.

It does no I/O and takes all times as arguments, so a test can replay a day in seconds.
"""
