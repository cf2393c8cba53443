"""Real cgroups and uids, which make a process look to the agent like one in a container. This needs root."""

import contextlib
import os
from pathlib import Path

import psutil
import pytest

from support.programs import eventually, need

CONTAINER_ID = "ab12" * 16
POD_UID = "1f0c3a52-7b1d-4c55-9e0a-0123456789ab"
NO_LOGIN = 2**32 - 1


class Containers:
    def __init__(self, lab):
        roots = [
            root for root in ("/sys/fs/cgroup/pids", "/sys/fs/cgroup") if os.access(f"{root}/cgroup.procs", os.W_OK)
        ]
        if not roots or os.getuid():
            pytest.skip("making a cgroup needs root")
        need("setpriv", "unshare")
        self._lab, self._root = lab, Path(roots[0], f"gpuroom-test-{os.getpid()}")

    def entering(self, cgroup=f"docker/{CONTAINER_ID}", login=NO_LOGIN):
        """The start of a command line. The rest of it runs in this cgroup."""
        (folder := self._root / cgroup).mkdir(parents=True, exist_ok=True)
        script = f'echo $$ > {folder}/cgroup.procs && echo {login} > /proc/self/loginuid && exec "$@"'
        return ["sh", "-c", script, "sh"]

    def start(self, uid=0, env=None, **place):
        job = self._lab.spawn(*self.entering(**place), *sleep_as(uid), env=env)
        return sleeping(job.pid)

    def close(self):
        for folder, _, _ in os.walk(self._root, topdown=False):
            eventually(lambda folder=folder: _remove(Path(folder)))


def sleep_as(uid):
    return ["setpriv", f"--reuid={uid}", "sleep", "600"]


def sleeping(pid):
    """Wait until this process, or one that it has started, runs `sleep`. Returns that one's PID."""
    root = psutil.Process(pid)

    def find():
        with contextlib.suppress(psutil.Error):
            return next((each.pid for each in [root, *root.children(True)] if each.cmdline()[:1] == ["sleep"]), None)

    return eventually(find)


def _remove(folder):
    with contextlib.suppress(OSError):
        for pid in (folder / "cgroup.procs").read_text().split():
            os.kill(int(pid), 9)
        folder.rmdir()
    return not folder.exists()
