"""Find out whether this machine has an NVIDIA card, without asking a driver."""

import contextlib
from functools import cache
from pathlib import Path

from gpuroom_core.wire.faults import Fault, MissingReading
from gpuroom_core.wire.report import Reading

PCI_DEVICES = Path("/sys/bus/pci/devices")
NO_CARD = MissingReading("NVIDIA GPUs", Fault("no_nvidia_card"))
_NVIDIA, _DISPLAY_CLASS = "0x10de", "0x03"
# The other faults come from a driver that is running, so there is something for it to drive.
_FAULTS_WITHOUT_DRIVER = ("no_library", "driver_not_loaded", "hidden_binding")


def explain_missing_gpus(reading: Reading, pci_devices: Path = PCI_DEVICES) -> None:
    """A node that has never had a GPU is broken only if it has a card. Changes the reading to say which it is."""
    is_starting = "no_readings_yet" in reading.driver_gap_codes
    if reading.gpus or is_starting or reading.driver_fault_code not in (None, *_FAULTS_WITHOUT_DRIVER):
        return
    if not _has_nvidia_card(pci_devices):
        # It is sent as a missing reading, because the server of 512f7a3 calls every driver fault critical.
        reading.driver_fault = reading.driver_fault_code = None
        reading.driver_gaps, reading.driver_gap_codes = [NO_CARD.sentence], [NO_CARD.code]
    elif not reading.driver_fault:
        fault = Fault("card_not_listed")
        reading.driver_fault, reading.driver_fault_code = fault.sentence, fault.code


@cache
def _has_nvidia_card(pci_devices: Path) -> bool:
    for folder in pci_devices.glob("*"):
        with contextlib.suppress(OSError):
            is_nvidia = (folder / "vendor").read_text().strip() == _NVIDIA
            # A card with the driver vfio-pci belongs to a virtual machine.
            is_own = (folder / "driver").resolve().name != "vfio-pci"
            if is_nvidia and is_own and (folder / "class").read_text().startswith(_DISPLAY_CLASS):
                return True
    return False
