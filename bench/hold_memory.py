"""A job that starts at once: hold_memory.py GIB SECONDS STATUS. It adds its start and its end to the file `times`."""

import ctypes
import os
import sys
import time

started_at = time.time()
gib, seconds, status = sys.argv[1:]
stand_in = ctypes.CDLL("libnvidia-ml.so.1")
if stand_in.nvmlInit_v2() or stand_in.standInAllocate(0, ctypes.c_longlong(int(gib) * 2**30), 1):
    sys.exit("The GPU has no room.")
print("holds its memory", flush=True)
time.sleep(float(seconds))
with open("times", "a") as times:
    times.write(f"{started_at} {time.time()}\n")
os._exit(int(status))
