"""Which Xid codes mean a broken GPU, and which only a faulty program. Based on NVIDIA's Xid catalog."""

# These need a reset, a reboot or a diagnosis. 109 is left out: NVIDIA's own device plugin ignores it.
_FATAL = {
    46: "the GPU stopped processing",
    48: "a double-bit ECC error",
    62: "an internal controller halted",
    64: "a memory row could not be remapped",
    74: "an NVLink error",
    79: "the GPU has fallen off the bus",
    95: "an uncontained ECC error",
    119: "the GPU's firmware timed out",
    120: "an error in the GPU's firmware",
} | dict.fromkeys((110, 136, 140, 143, 155, 156, 158), "a hardware fault")

_PROGRAM = {
    8: "a kernel ran for too long",
    13: "a graphics engine exception, usually an access out of range",
    31: "a page fault, usually an illegal memory address",
    43: "the program was stopped after a fault of its own",
    68: "a video decoder exception",
    94: "a contained ECC error",
    109: "a context switch timed out",
}


def breaks_gpu(code: int) -> bool:
    return code in _FATAL


def ends_program(code: int) -> bool:
    return code in _PROGRAM


def describe_xid(code: int) -> str:
    meaning = _FATAL.get(code) or _PROGRAM.get(code)
    return f"Xid {code} ({meaning})" if meaning else f"Xid {code}"
