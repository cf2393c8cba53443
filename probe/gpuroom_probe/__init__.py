"""What runs inside a job. It needs only the standard library of Python 3.8, and it only observes and writes records.

`gpuroom_core.wire.probe` describes the records. Python's start waits for `install`, `imports` and `records`, so those
modules import nothing that Python has not loaded by then.
"""
