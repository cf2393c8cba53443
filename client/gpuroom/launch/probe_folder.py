"""Load the probe into a job, and collect the records that its processes write into a private folder."""

import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from pathlib import Path

import msgspec

import gpuroom_probe
from gpuroom_core.text import printable
from gpuroom_core.units import MIB
from gpuroom_core.wire.probe import ProbeRecord
from gpuroom_probe.install import FOLDER_VARIABLE, SNAPSHOT_VARIABLE

_STARTUP_FOLDER = Path(gpuroom_probe.__file__).with_name("startup")
_EMPTY_PATH_VARIABLE = "GPUROOM_PROBE_PYTHONPATH_WAS_EMPTY"  # `sitecustomize.py` gives the reason.
_READ_EVERY_S = 0.5
_MAX_RECORD_BYTES = MIB
_decode_record: Callable[[bytes], ProbeRecord] = msgspec.json.Decoder(ProbeRecord).decode


def without_probe(environment: Mapping[str, str]) -> dict[str, str]:
    """If `run` is itself started by a job, the probe of that outer job must not load either."""
    return {name: value for name, value in environment.items() if name not in (FOLDER_VARIABLE, SNAPSHOT_VARIABLE)}


class ProbeFolder:
    def __init__(self, on_record: Callable[[ProbeRecord], None], on_problem: Callable[[str], None]) -> None:
        """Raises OSError if there is no temporary folder to write to."""
        self._path = Path(tempfile.mkdtemp(prefix="gpuroom-probe-"))
        self._on_record, self._on_problem = on_record, on_problem
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, name="probe records", daemon=True)
        self._thread.start()

    def add_to(self, environment: Mapping[str, str], *, snapshot: bool) -> dict[str, str]:
        result = {**environment, FOLDER_VARIABLE: str(self._path)}
        python_path = environment.get("PYTHONPATH", "")
        if not python_path:
            result |= {"PYTHONPATH": str(_STARTUP_FOLDER), _EMPTY_PATH_VARIABLE: "1"}
        elif python_path.split(os.pathsep)[0] != str(_STARTUP_FOLDER):  # An outer `run` may have put it there.
            result["PYTHONPATH"] = f"{_STARTUP_FOLDER}{os.pathsep}{python_path}"
            result.pop(_EMPTY_PATH_VARIABLE, None)
        return result | ({SNAPSHOT_VARIABLE: os.getcwd()} if snapshot else {})

    def close(self) -> None:
        """Reads the last records, and removes the folder."""
        self._stop.set()
        self._thread.join(5)  # It ends at once, unless a warning blocks on stderr.
        shutil.rmtree(self._path, ignore_errors=True)

    def _run(self) -> None:
        while not self._stop.wait(_READ_EVERY_S):
            self._read_new_files()
        self._read_new_files()

    def _read_new_files(self) -> None:
        try:
            names = os.listdir(self._path)
        except OSError as error:
            self._on_problem(f"reading its temporary folder ({error.strerror})")
            return
        # Each name starts with the record's time.
        for path in sorted(self._path / name for name in names if name.endswith(".json")):
            try:
                with path.open("rb") as file:
                    content = file.read(_MAX_RECORD_BYTES)
                path.unlink()
                self._on_record(_decode_record(content))
            except Exception as error:  # One record must not stop the reading of the others.
                self._on_problem(f"passing on a record ({printable(str(error), 200)})")
