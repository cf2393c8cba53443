"""`gpuroom.watch()` in a script without PyTorch."""

import sys

from support.probed import finish, run_job, why

WATCH = "import gpuroom, threading; gpuroom.watch()\n"
OOM = "raise RuntimeError('CUDA out of memory. Tried to allocate 2.00 GiB')"


def test_a_script_that_ends_well_prints_and_leaves_nothing(lab):
    result = finish(lab.spawn(sys.executable, "-c", WATCH + "threading.Thread(target=lambda: 1 / 0).start()"))

    assert (result.returncode, "gpuroom" in result.stdout.partition("ZeroDivisionError")[2]) == (0, False)
    assert lab.run("why").returncode != 0


def test_another_error_gets_no_more_words_but_is_kept_for_why(lab):
    result = finish(lab.spawn(sys.executable, "-c", WATCH + "1 / 0"))

    assert result.stdout.endswith("ZeroDivisionError: division by zero\n")
    assert why(lab)["verdict"] == "not_memory"


def test_under_run_an_oom_is_explained_once(lab):
    assert run_job(lab, sys.executable, "-c", WATCH + OOM).stdout.count("Verdict:") == 1
