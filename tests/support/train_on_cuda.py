"""Hold MIB on the first visible GPU of cuda_driver.c, and keep it busy for SECONDS: FOLDER MIB SECONDS."""

import ctypes
import sys
import time

cuda, context, block = ctypes.CDLL(f"{sys.argv[1]}/libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxSetCurrent(context))
end = time.monotonic() + float(sys.argv[3])
if cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(int(sys.argv[2]) * 2**20)):
    time.sleep(float(sys.argv[3]))
    sys.exit("RuntimeError: CUDA error: out of memory")
while time.monotonic() < end:
    cuda.cuMemsetD8_v2(block, 0, ctypes.c_size_t(1))
    time.sleep(0.05)
