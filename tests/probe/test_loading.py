"""How `run` brings the probe into a job's processes, and what happens when that goes wrong."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.lab import GPUROOM
from support.probed import finish, run_job, why
from support.programs import eventually

JOB = """\
import multiprocessing, sys, threading

def work():
    raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

if __name__ == "__main__":
    if len(sys.argv) == 1:
        work()
    kind = threading.Thread if sys.argv[1] == "thread" else multiprocessing.get_context(sys.argv[1]).Process
    worker = kind(target=work)
    worker.start()
    worker.join()
    sys.exit(1)
"""
IS_LOADED = [sys.executable, "-c", "import sys; print('loaded:', 'gpuroom_probe' in sys.modules)"]


def quietly(arguments):
    """With its stderr thrown away, only the probe can know the job's error."""
    return "sh", "-c", f"{sys.executable} {arguments} 2>/dev/null"


@pytest.mark.parametrize(
    "arguments", ["job.py", "-m job", "job.py thread", "job.py fork", "job.py spawn", "job.py forkserver"]
)
def test_it_sees_the_error_of(lab, arguments):
    (lab.folder / "job.py").write_text(JOB)

    assert run_job(lab, *quietly(arguments)).returncode == 1

    location = why(lab)["location"]
    assert (Path(location["file"]).name, location["line"]) == ("job.py", 4)
    assert not list(lab.folder.glob("tmp/gpuroom-probe-*"))


def test_a_flag_and_a_setting_turn_it_off(lab):
    (config := lab.folder / "config.toml").write_text("[run]\nprobe = false\n")

    assert "loaded: True" in run_job(lab, *IS_LOADED).stdout
    assert "loaded: False" in run_job(lab, *IS_LOADED, options=["--no-probe"]).stdout
    assert "loaded: False" in run_job(lab, *IS_LOADED, options=["--config", config]).stdout


def test_the_inner_of_two_runs_decides(lab):
    (lab.folder / "job.py").write_text(JOB)
    inner = GPUROOM, "run", "--mem", "1G"

    assert "job.py:4" in run_job(lab, *inner, "--", *quietly("job.py")).stdout
    assert "loaded: False" in run_job(lab, *inner, "--no-probe", "--", *IS_LOADED).stdout
    assert not list(lab.folder.glob("tmp/gpuroom-probe-*"))


def test_an_error_is_read_without_running_its_code_and_whatever_its_text(lab):
    (lab.folder / "job.py").write_text(r"""
import os, sys

def ran(*arguments):
    os.write(1, b"the job's code ran")

class Meta(type):
    __getattribute__ = __hash__ = __eq__ = ran

class Hostile(Exception, metaclass=Meta):
    __str__ = __repr__ = __bool__ = __len__ = __eq__ = __getattribute__ = ran
    args = __cause__ = __context__ = __traceback__ = __class__ = property(ran)

sys.excepthook = lambda *arguments: None
raise Hostile('a "quote", a \\, a \0, an é and a \udcff')
""")

    result = run_job(lab, *quietly("job.py"))

    assert "the job's code ran" not in result.stdout
    answer = why(lab)
    assert answer["location"]["line"] == 15
    assert 'a "quote", a \\, a ' in " ".join([answer["summary"], *answer["evidence"]])


def test_a_job_goes_on_if_the_folder_vanishes(lab):
    (lab.folder / "job.py").write_text(
        "import os, shutil, threading\n"
        "shutil.rmtree(os.environ['GPUROOM_PROBE_DIR'])\n"
        "threading.Thread(target=lambda: 1 / 0).start()\n"
    )

    result = run_job(lab, sys.executable, "job.py")

    assert (result.returncode, result.stdout.count("Traceback")) == (0, 1)
    assert "The probe failed while reading its temporary folder" in lab.run("why").stdout


def test_a_job_goes_on_if_run_is_killed(lab):
    job = "import os; print(os.getpid(), flush=True); input(); print('went on'); 1 / 0"
    run = lab.start("run", "--mem", "1G", "--", sys.executable, "-c", job, stdin=subprocess.PIPE)
    pid = eventually(lambda: [line for line in run.log.read_text().splitlines() if line.isdecimal()])[0]

    os.kill(run.pid, signal.SIGKILL)
    run.wait()
    run.stdin.write(b"\n")
    run.stdin.close()

    stat = Path(f"/proc/{pid}/stat")
    eventually(lambda: not stat.exists() or ") Z " in stat.read_text())
    output = finish(run).stdout
    assert "went on" in output
    assert output.count("Traceback") == 1
    assert output.endswith("ZeroDivisionError: division by zero\n")


def test_a_record_that_cannot_be_read_is_named(lab):
    run_job(lab, "sh", "-c", 'echo "{" > "$GPUROOM_PROBE_DIR/1.json"; exit 1')

    assert "The probe failed while passing on a record" in lab.run("why").stdout


def test_a_module_called_torch_that_is_not_pytorch_is_left_alone(lab):
    (lab.folder / "torch.py").write_text("answer = 42\n")

    result = run_job(lab, sys.executable, "-c", "import torch; print(torch.answer)")

    assert (result.returncode, "42\n" in result.stdout, "Traceback" in result.stdout) == (0, True, False)
    assert "The probe failed while attaching to torch" in lab.run("why").stdout
