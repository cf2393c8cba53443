"""Collect the records that the probe writes into a private folder from the job's processes."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec

from gpuroom.launch.threads import start_thread
from gpuroom_core.text import printable
from gpuroom_core.units import MIB
from gpuroom_core.wire.probe import ProbeRecord

_READ_EVERY_S = 0.5
_MAX_RECORD_BYTES = MIB
_decode_record: Callable[[bytes], ProbeRecord] = msgspec.json.Decoder(ProbeRecord).decode


class ProbeFolder:
    def __init__(self, on_record: Callable[[ProbeRecord], None], on_problem: Callable[[str], None]) -> None:
        """Raises OSError if there is no temporary folder to write to."""
        self.path = Path(tempfile.mkdtemp(prefix="gpuroom-probe-"))
        self._on_record, self._on_problem = on_record, on_problem
        self._stop = threading.Event()
        self._thread = start_thread("probe records", self._run)

    def close(self) -> None:
        """Reads the last records, and removes the folder. It can be called twice."""
        self._stop.set()
        self._thread.join(5)  # It ends at once, unless the machine is overloaded.
        shutil.rmtree(self.path, ignore_errors=True)

    def _run(self) -> None:
        while not self._stop.wait(_READ_EVERY_S):
            self._read_new_files()
        self._read_new_files()

    def _read_new_files(self) -> None:
        try:
            names = os.listdir(self.path)
        except OSError as error:
            self._on_problem(f"reading its temporary folder ({error.strerror})")
            return
        # Each name starts with the record's time.
        for path in sorted(self.path / name for name in names if name.endswith(".json")):
            try:
                with path.open("rb") as file:
                    content = file.read(_MAX_RECORD_BYTES)
                path.unlink()
                self._on_record(_decode_record(content))
            except Exception as error:  # One record must not stop the reading of the others.
                self._on_problem(f"passing on a record ({printable(str(error), 200)})")
