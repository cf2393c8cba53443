"""Find the external programs that tests need, and wait for real processes."""

import glob
import os
import shutil
import socket
import time

import pytest


def need(*names):
    """The path of the first of these programs that is installed. Without one the test skips, or fails in CI."""
    path = os.pathsep.join([*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]])
    for name in names:
        if found := shutil.which(name, path=path):
            return found
    return skip_outside_ci(f"{names[0]} is not installed")


def skip_outside_ci(reason):
    """CI installs everything, so a test that cannot run there is a failure."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


_handed_out = set()


def free_port():
    """A port below the kernel's range for clients. Each test worker has its own range, so the port stays free."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0")[2:])
    first = 12000 + (os.getppid() % 20) * 1000 + worker % 8 * 125
    for port in sorted(range(first, first + 125), key=lambda port: port in _handed_out):
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        if len(_handed_out) > 100:
            _handed_out.clear()
        _handed_out.add(port)
        return port
    raise AssertionError("no free port")


def eventually(check, within_s=30):
    """The first true result of `check`. The time limit only stops a test that would hang, and is not a speed target."""
    deadline, last = time.monotonic() + within_s, None
    while time.monotonic() < deadline:
        try:
            if last := check():
                return last
        except (OSError, LookupError) as error:
            last = error
        time.sleep(0.1)
    raise AssertionError(f"not within {within_s} s; the last result was {last!r}")
