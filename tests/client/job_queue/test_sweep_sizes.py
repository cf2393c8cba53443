"""`--mem auto` across a sweep, on a clock that the test passes in."""

import pytest

from gpuroom.config.schema import ConfigFile
from gpuroom.job_queue.planning import plan_next
from gpuroom.jobs.records import ListedJob, Submission
from gpuroom.jobs.store import JobStore
from gpuroom.launch.retrying import NextAttempt
from gpuroom.launch.run_options import RunFlags
from gpuroom_core.units import GIB
from support.fakenvml import Gpu, Proc
from support.job_list import jobs
from support.programs import eventually

NOW = 100_000.0


def ended(peak_gib, cause="finished", ran_s=60, ago_s=0):
    state, status = ("finished", 0) if cause == "finished" else ("failed", 1)
    times = {"started_at": NOW - ago_s - ran_s, "ended_at": NOW - ago_s}
    return {"state": state, "exit_status": status, "cause": cause, "peak_bytes": peak_gib and peak_gib * GIB, **times}


def running(peak_gib, ran_s, alone=True):
    return {"state": "running", "started_at": NOW - ran_s, "peak_bytes": peak_gib * GIB, "has_whole_gpus": alone}


@pytest.fixture
def plan(tmp_path):
    def plan_after(*earlier, waiting=({},)):
        """The position of the waiting job that goes next, and the peak that it goes by."""
        with JobStore(tmp_path / "jobs").transaction() as tables:
            number = tables.add_submission(Submission(b"/", [], 0, RunFlags(mem="auto"), ConfigFile()), 1, "")
            for fields in (*earlier, *waiting):
                tables.add(
                    ListedJob(**{"command": "", "family": "a", "submitted_at": NOW, "submission": number} | fields)
                )
            found = plan_next(tables, [number], NOW)
        return found and (found.job.number - len(earlier), found.sweep.peak_bytes and found.sweep.peak_bytes // GIB)

    return plan_after


@pytest.mark.parametrize(
    ("earlier", "expected"),
    [
        ([], (1, None)),
        ([running(3, 599)], None),
        ([running(3, 600)], (1, 3)),
        ([ended(3), ended(5), ended(4)], (1, 5)),
        ([ended(1, "other_error")], (1, None)),  # It failed before it reached its peak.
        ([ended(1, "other_error"), running(3, 5)], None),
        ([ended(3), ended(24, "leak", ran_s=900), running(20, 900, alone=False)], (1, 3)),
        ([ended(None), running(3, 5)], (1, None)),  # The driver gives no sizes, so waiting would not help.
        ([ended(3, ago_s=3601)], (1, None)),
        ([ended(3) | {"family": "b"}], (1, None)),
    ],
)
def test_what_the_next_job_goes_by(plan, earlier, expected):
    assert plan(*earlier) == expected


def test_other_commands_do_not_wait_for_the_first_job(plan):
    assert plan(running(3, 5), waiting=({}, {}, {"family": "b"})) == (3, None)


def test_a_retry_has_its_own_size(plan):
    assert plan(running(3, 5), waiting=({"next_attempt": NextAttempt("8G", False, None)}, {})) == (1, None)


def test_the_first_job_runs_alone_and_run_shares_what_it_has_shown(lab, held):
    held.queue("abc", "--mem", "auto")
    lab.driver.set([Gpu(24576, [Proc(held.pid("a"), 5000)])])
    eventually(lambda: jobs(lab)[0]["peak_bytes"])
    assert [job["outcome"] for job in jobs(lab)[1:]] == ["learns its size from j1"] * 2

    held.end("a", "d")
    lab.driver.set([Gpu(24576)])

    assert sorted(held.started(3)) == list("abc")
    said = "with other values peaked at 4.9 GiB, so it asks for 5.5G"
    assert said in lab.run("logs", "j3").stdout
    assert said in lab.run("run", "--mem", "auto", "--", "sh", "job.sh", "d").stderr
