"""A stand-in for the CSV queries of nvidia-smi, on the real pynvml.

FAKE_SMI_STATE names a driver state other than gpuroom's, so that the two can disagree.
"""

import os
import sys

import pynvml


def known(read):
    try:
        value = read()
    except pynvml.NVMLError as error:
        return "[Insufficient Permissions]" if error.value == pynvml.NVML_ERROR_NO_PERMISSION else "[N/A]"
    return "[N/A]" if value is None else round(value / 2**20)


def gpu_fields(index, handle):
    def memory(part):
        return known(lambda: getattr(pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2), part))

    fields = {f"memory.{part}": memory(part) for part in ("total", "used", "reserved")}
    return [fields | {"index": index, "uuid": pynvml.nvmlDeviceGetUUID(handle)}]


def app_fields(index, handle):
    uuid = pynvml.nvmlDeviceGetUUID(handle)
    return [
        {"gpu_uuid": uuid, "pid": app.pid, "used_gpu_memory": known(lambda app=app: app.usedGpuMemory)}
        for app in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)
    ]


def main():
    os.environ["FAKE_NVML_STATE"] = os.environ.get("FAKE_SMI_STATE") or os.environ["FAKE_NVML_STATE"]
    (query, names), output_format = sys.argv[1].split("="), sys.argv[2]
    assert output_format == "--format=csv,noheader,nounits"
    pynvml.nvmlInit()
    read = {"--query-gpu": gpu_fields, "--query-compute-apps": app_fields}[query]
    for index in range(pynvml.nvmlDeviceGetCount()):
        for fields in read(index, pynvml.nvmlDeviceGetHandleByIndex(index)):
            print(", ".join(str(fields[name]) for name in names.split(",")))


if __name__ == "__main__":
    main()
