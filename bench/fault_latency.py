"""How long after a driver fault the server shows it."""

import time

from rig import Table, busy_node, open_lab

from support.fakenvml import CRASH, GPU_IS_LOST, HANG, UNKNOWN, Fault
from support.programs import eventually

FAULTS = {
    "one GPU lost": (Fault(GPU_IS_LOST, gpu=2), 7),
    "one GPU blocks": (Fault(HANG, gpu=2), 7),
    "one GPU crashes the library": (Fault(CRASH, gpu=2), 7),
    "the driver fails": (Fault(UNKNOWN), 0),
    "the driver blocks": (Fault(HANG), 0),
}


def main():
    table = Table()
    with open_lab() as lab:
        gpus, server = busy_node(lab), lab.server("up")

        def wait_until_working(count):
            started = time.monotonic()
            eventually(lambda: sum(gpu["healthy"] and gpu["used_bytes"] is not None for gpu in server.gpus()) == count)
            return time.monotonic() - started

        wait_until_working(8)
        for name, (fault, left) in FAULTS.items():
            time.sleep(3)
            lab.driver.set(gpus, [fault])
            wait_s = time.monotonic()
            eventually(lambda left=left: sum(gpu["healthy"] for gpu in server.gpus()) == left)
            wait_s = time.monotonic() - wait_s
            lab.driver.set(gpus)
            figure = f"shown after {wait_s:.1f} s, back after {wait_until_working(8):.1f} s"
            table.row(f"Fault: {name}", figure, "", "shown within 10 s", wait_s <= 10)
    table.finish()


if __name__ == "__main__":
    main()
