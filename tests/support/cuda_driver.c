/* A stand-in for the few functions of libcuda.so.1 that `doctor --verify` calls. It needs none of CUDA's headers.
 * Allocations count against the GPUs of nvml.c. With FAKE_CUDA_REVERSED, indices count from the last GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef unsigned long long u64;
enum { OK, INVALID, OUT_OF_MEMORY, NO_DEVICE = 100, NO_CONTEXT = 201, CONTEXT_BYTES = 414 << 20, PAGE_BYTES = 2 << 20 };

int nvmlInit_v2(void), nvmlDeviceGetCount_v2(unsigned *), nvmlDeviceGetHandleByIndex_v2(unsigned, void **);
int nvmlDeviceGetHandleByUUID(const char *, void **), nvmlDeviceGetUUID(void *, char *, unsigned);
int standInAllocate(int, long long, int), standInMemory(int, u64 *, u64 *), standInPosition(void *);

static void *handle;
static int gpu = -1, is_current, blocks;
static u64 block_bytes[64];

int cuInit(unsigned flags) {
    unsigned count = 0;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES") ?: "0";
    if (nvmlInit_v2() || nvmlDeviceGetCount_v2(&count)) return NO_DEVICE;
    unsigned index = getenv("FAKE_CUDA_REVERSED") ? count - 1 - atoi(visible) : atoi(visible);
    if (strchr(visible, '-') ? nvmlDeviceGetHandleByUUID(visible, &handle) : nvmlDeviceGetHandleByIndex_v2(index, &handle))
        return NO_DEVICE;
    gpu = standInPosition(handle);
    return OK;
}
int cuDeviceGet(int *out, int ordinal) { *out = 0; return gpu < 0 || ordinal ? INVALID : OK; }
int cuDeviceGetUuid_v2(unsigned char *out, int device) {
    char uuid[96] = "", *hex = uuid + 4;
    nvmlDeviceGetUUID(handle, uuid, sizeof uuid);
    for (int n = 0; n < 16; n++, hex += 2) sscanf(hex += *hex == '-', "%2hhx", &out[n]);
    return OK;
}
int cuDevicePrimaryCtxRetain(void **out, int device) { *out = &gpu; return standInAllocate(gpu, CONTEXT_BYTES, 0) ? OUT_OF_MEMORY : OK; }
int cuCtxSetCurrent(void *context) { is_current = context == &gpu; return is_current ? OK : INVALID; }
int cuCtxSynchronize(void) { usleep(5000); return is_current ? OK : NO_CONTEXT; }
int cuMemGetInfo_v2(u64 *free, u64 *total) { return is_current ? standInMemory(gpu, free, total) : NO_CONTEXT; }

/* An address is the block's number in the upper half, so that a caller that cuts it to 32 bits fails. */
int cuMemAlloc_v2(u64 *out, size_t bytes) {
    if (!is_current) return NO_CONTEXT;
    bytes = (bytes + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    if (standInAllocate(gpu, bytes, 0)) return OUT_OF_MEMORY;
    block_bytes[++blocks] = bytes, *out = (u64)blocks << 32;
    return OK;
}
int cuMemFree_v2(u64 at) {
    if (!block_bytes[at >> 32]) return INVALID;
    standInAllocate(gpu, -(long long)block_bytes[at >> 32], 0), block_bytes[at >> 32] = 0;
    return OK;
}
int cuMemsetD8_v2(u64 at, unsigned char value, size_t bytes) {
    if (bytes > block_bytes[at >> 32]) return INVALID;
    return standInAllocate(gpu, 0, 1) ? INVALID : OK;
}
