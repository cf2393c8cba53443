"""Turn samples into readings, envelopes and recordings. Every source feeds it: NVML, a replayed log, a simulation.

It does no I/O and is handed every time, so a day can be played through it in seconds.
"""
