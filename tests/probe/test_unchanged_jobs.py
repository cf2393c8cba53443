"""A job does the same with the probe as without it, on each Python that is on PATH."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from support.probed import finish, probe_problems, run_job, why
from support.programs import skip_outside_ci

OWN_NAME = f"python3.{sys.version_info.minor}"
NAMES = ["python2.7", *(f"python3.{minor}" for minor in range(6, 20))]
FILES = {
    "state.py": """
import sys, threading
print(sys.path, [each.name for each in threading.enumerate()], "sitecustomize" in sys.modules)
print(sys.excepthook is sys.__excepthook__, sys.gettrace(), sys.getprofile())
print([name for name in ("json", "typing", "torch", "msgspec", "gpuroom") if name in sys.modules])
for name in ("msgspec", "gpuroom", "gpuroom_core"):
    try:
        __import__(name)
    except ImportError:
        print("no " + name)
""",
    "fails.py": "def main():\n    raise ValueError('no good')\nmain()\n",
    "thread.py": "import threading\nthreading.Thread(target=lambda: 1 / 0).start()\n",
    "workers.py": """
import multiprocessing, sys

class Worker(multiprocessing.get_context(sys.argv[1]).Process):
    def run(self):
        print(sorted(vars(self)), flush=True)
        raise Hostile("no good") if self.name == "raises" else SystemExit(Code())

class Hostile(Exception):
    def with_traceback(self, traceback):
        print("with_traceback ran")

class Code:
    def __eq__(self, other):
        print("__eq__ ran")
    def __str__(self):
        return "the code"

if __name__ == "__main__":
    for name in ("raises", "exits"):
        worker = Worker(name=name)
        worker.start()
        worker.join()
        print(worker.exitcode, flush=True)
""",
    "shadows/main.py": "raise ValueError('no good')\n",
    **{
        f"shadows/{name}.py": f"print('{name}.py ran')\n"
        for name in ("json", "token", "typing", "re", "contextlib", "enum", "collections", "functools", "types")
    },
    "own/sitecustomize.py": "print('sitecustomize ran')\n",
    "own/usercustomize.py": "print('usercustomize ran')\n",
    "raises/sitecustomize.py": "raise ValueError('no good')\n",
    "lacks/sitecustomize.py": "import a_missing_module\n",
    "broken/torch/__init__.py": "import warnings\nwarnings.warn('old', stacklevel=2)\nraise ImportError('no cuDNN')\n",
    "broken/main.py": "import torch\n",
    "tools/main.py": "import own\nprint('imported from the current folder')\n",
    "own/__init__.py": "",
}
CASES = [
    "$PY state.py",
    "$PY -m state",
    "$PY -W error -X dev fails.py",
    "$PY -W error -X dev thread.py",
    "$PY -c 'import sys; sys.exit(7)'",
    "$PY -c 'raise KeyboardInterrupt'",
    "$PY -W error -X dev workers.py fork",
    "$PY workers.py spawn",
    "$PY shadows/main.py",
    "$PY broken/main.py",
    "PYTHONPATH=$PYTHONPATH:src $PY tools/main.py",
    "mkdir gone; cd gone; rmdir ../gone; $PY -c pass",
]
# These run with PYTHONPATH set before `run` starts.
PATH_CASES = [
    "$PY state.py",
    "PYTHONPATH=$PYTHONPATH:own $PY state.py",
    "PYTHONPATH=$PYTHONPATH:raises $PY state.py",
    "PYTHONPATH=$PYTHONPATH:lacks $PY state.py",
]


def find_python(name):
    """None if there is none. A version manager puts names on PATH that do not start."""
    if name == OWN_NAME or not shutil.which(name):
        return sys.executable if name == OWN_NAME else None
    found = subprocess.run([name, "-c", "import sys; print(sys.executable)"], capture_output=True, text=True)
    return found.stdout.strip() or None


@pytest.fixture(params=[name for name in NAMES if name == "python3.8" or find_python(name)])
def python(request):
    """The oldest supported Python, ours, and any others that are installed."""
    return find_python(request.param) or skip_outside_ci(f"{request.param} is not installed")


@pytest.mark.parametrize(("cases", "python_path"), [(CASES, None), (PATH_CASES, "first:second")], ids=["plain", "path"])
def test_output_and_exit_status_are_the_same(lab, python, cases, python_path):
    for name, text in FILES.items():
        (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / name).write_text(text)
    script = "\n".join(f'echo {shlex.quote(case)}; ({case}); echo "status $?"' for case in cases)
    env = {"PY": python, "PYTHONPATH": python_path, "PYTHONUNBUFFERED": "1"}

    plain = finish(lab.spawn("sh", "-c", f"exec >plain.txt 2>&1\n{script}", env=env))
    probed = run_job(lab, "sh", "-c", f"exec >probed.txt 2>&1\n{script}", env=env)

    assert (plain.returncode, probed.returncode) == (0, 0)
    assert (lab.folder / "probed.txt").read_text() == (lab.folder / "plain.txt").read_text()
    assert probe_problems(lab) == []


def test_an_error_is_seen_from_python_3_8_on(lab, python):
    version = subprocess.run([python, "-V"], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    is_supported = tuple(map(int, re.findall(r"\d+", version)[:2])) >= (3, 8)
    (lab.folder / "job.py").write_text(FILES["workers.py"])

    run_job(lab, "sh", "-c", f"{python} job.py fork 2>/dev/null; exit 1")

    location = why(lab).get("location")
    assert (location and location["line"]) == (7 if is_supported else None)
