"""How PyTorch jobs end with the probe in them, under `run`, with `gpuroom.watch()` and in IPython."""

import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.fakecuda import TORCH_VENV
from support.fakenvml import Gpu
from support.probed import finish, run_job, why

pytestmark = pytest.mark.xdist_group("pytorch")

JOBS = Path(__file__).with_name("probe_jobs")
LEAKS = JOBS / "leaks.py"


@pytest.fixture(autouse=True)
def gpu(lab):
    lab.driver.set([Gpu(8192)])


@pytest.fixture
def with_gpuroom(lab, torch_python):
    """The environment in which PyTorch's Python also has gpuroom and its dependencies."""
    if not (TORCH_VENV / f"lib/python{sys.version_info.major}.{sys.version_info.minor}").exists():
        pytest.skip("PyTorch is installed for another version of Python than gpuroom")
    (folder := lab.folder / "site").mkdir()
    (folder / "sitecustomize.py").write_text(f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})")
    return {"PYTHONPATH": str(folder), "PYTHONUNBUFFERED": "1"}


def failing_line(script):
    return next(number for number, line in enumerate(script.read_text().splitlines(), 1) if line.endswith("# fails"))


def assert_explained(answer, script, holder):
    assert (answer["location"]["file"], answer["location"]["line"]) == (str(script), failing_line(script))
    assert [each["name"] for each in answer.get("holders", [])[:1]] == ([holder] if holder else [])


def test_it_does_not_import_pytorch(lab, torch_python):
    code = "import sys; print([name in sys.modules for name in ('gpuroom_probe', 'torch')])"

    assert "[True, False]" in run_job(lab, *torch_python, "-c", code).stdout


def test_500_caught_ooms_are_not_all_searched_and_do_not_hide_the_last(lab, torch_python):
    result = run_job(lab, *torch_python, JOBS / "many_ooms.py")

    assert result.returncode == 3, result.stdout
    assert 1 <= int(re.search(r"searches: (\d+)", result.stdout)[1]) < 100
    answer = why(lab)
    assert_explained(answer, JOBS / "many_ooms.py", "weights")
    assert "phase: backward" in result.stdout


def test_a_job_can_end_while_an_oom_is_inspected(lab, torch_python):
    result = run_job(lab, *torch_python, JOBS / "exits_during_ooms.py")

    assert result.returncode == 0, result.stdout


def test_a_snapshot_opens_in_pytorchs_viewer_and_has_stacks(lab, torch_python):
    result = run_job(lab, *torch_python, LEAKS, options=["--snapshot"])

    (snapshot,) = lab.folder.glob("*.pickle")
    assert str(snapshot) in result.stdout
    assert_explained(why(lab), LEAKS, "kept")
    # The viewer needs only the standard library, so it runs without importing PyTorch.
    (viewer,) = TORCH_VENV.glob("lib/*/site-packages/torch/cuda/_memory_viz.py")
    code = f"""
import pickle, runpy
viewer, snapshot = runpy.run_path({str(viewer)!r}), pickle.load(open({str(snapshot)!r}, "rb"))
assert viewer["trace_plot"](snapshot) and viewer["segsum"](snapshot)
print(viewer["memory"](snapshot, format_flamegraph=str))
"""
    stacks = subprocess.run([torch_python[-1], "-c", code], capture_output=True, text=True)
    assert f"leaks.py:{failing_line(LEAKS)}" in stacks.stdout, stacks.stderr


def test_expandable_segments_are_explained_too(lab, torch_python):
    result = run_job(lab, *torch_python, LEAKS, env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})

    assert result.returncode == 1, result.stdout
    assert_explained(why(lab), LEAKS, "kept")


@pytest.mark.parametrize(
    ("statement", "step"),
    [
        ("del torch._C._cuda_attach_out_of_memory_observer", "attaching to PyTorch's allocator"),
        ("torch._C._cuda_memoryStats = lambda gpu: {}", "sampling PyTorch's allocator"),
        # The stand-in has no memory pools, so it cannot run this allocator itself.
        ("torch.cuda.get_allocator_backend = lambda: 'cudaMallocAsync'", "attaching to PyTorch's allocator"),
    ],
    ids=["no observer", "other statistics", "other allocator"],
)
def test_its_own_failure_is_named_and_the_jobs_error_is_still_seen(lab, torch_python, statement, step):
    result = run_job(lab, "sh", "-c", '"$@" 2>stderr.txt', "sh", *torch_python, LEAKS, statement)

    stderr = (lab.folder / "stderr.txt").read_text()
    assert (result.returncode, stderr.count("Traceback"), "gpuroom_probe" in stderr) == (1, 1, False)
    answer = why(lab)
    assert_explained(answer, LEAKS, None)
    assert any(line.startswith(f"The probe failed while {step}") for line in answer["evidence"])


@pytest.mark.parametrize("before", ["pass", "torch.cuda.init()"])
def test_watch_explains_a_script(lab, torch_python, with_gpuroom, before):
    watch = "import gpuroom; gpuroom.watch(); gpuroom.watch()"

    result = finish(lab.spawn(*torch_python, LEAKS, before, watch, env=with_gpuroom))

    assert (result.returncode, result.stdout.count("Verdict:")) == (1, 1), result.stdout
    assert f"leaks.py:{failing_line(LEAKS)}" in result.stdout.partition("gpuroom: ")[2]
    assert_explained(why(lab), LEAKS, "kept")


def test_the_extension_explains_only_the_cells_that_run_out_of_memory(lab, torch_python, with_gpuroom):
    result = finish(lab.spawn(*torch_python, JOBS / "notebook.py", env=with_gpuroom))

    assert result.returncode == 0, result.stdout
    cells = re.split(r"===== \d+\n", result.stdout)[1:]
    assert [cell.count("Verdict:") for cell in cells] == [0, 0, 1, 0, 0, 0, 0, 0, 1], result.stdout
    explanation = cells[2].partition("gpuroom: ")[2]
    assert re.search(r"at \S+:3, .*kept \(\S+:3\) holds", explanation, re.DOTALL), explanation
    assert "allocated: 0\n" in cells[4]
    assert "kept" not in cells[8]
