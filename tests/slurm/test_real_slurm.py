"""gpuroom on a real Slurm, with the scripts that it ships. The GPUs are stand-ins."""

import json
from contextlib import ExitStack, closing

import pytest

from gpuroom_core.units import MIB
from support.fakecuda import CONTEXT_BYTES
from support.http import Receiver
from support.programs import eventually
from support.slurm import NODES, Slurm, own_network


@pytest.fixture
def start_slurm(lab):
    with own_network(), ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(closing(Slurm(lab, *arguments, **options)))


def gpus_of(report):
    return [(gpu["node"], gpu["label"], gpu["opened"]) for gpu in report["gpus"]]


def test_a_batch_job_that_uses_one_of_its_two_gpus_gets_its_report_by_mail(lab, start_slurm):
    slurm = start_slurm()

    job = slurm.submit("train 9000 12; exit 3", "--gres=gpu:2", "-A", "physics", "-J", "fit", "--mail-type=END,FAIL")
    report = slurm.report(job)

    assert (report["state"], report["exit_status"]) == ("failed", 3)
    assert (report["user"], report["account"], report["name"]) == ("root", "physics", "fit")
    assert gpus_of(report) == [("n1", "0", True), ("n1", "1", False)]
    assert report["peak_bytes"] == 9000 * MIB + CONTEXT_BYTES
    assert report["duration_seconds"] >= 12
    assert "`--gres=gpu:1`" in report["advice"][0]
    assert "a card with 16 GiB or a MIG slice 2g.20gb" in report["advice"][1]
    mail = eventually(lambda: next(slurm.folder.glob("*.mail"), None), 60).read_text()
    assert f"Job_id={job} " in mail and "Failed: exit status 3." in mail and "never opened" in mail
    (line,) = json.loads(lab.run("usage", "--by", "account", "--json").stdout)["usage"]
    assert line["name"] == "physics"
    assert line["allocated_gpu_hours"] * 3600 == pytest.approx(2 * report["duration_seconds"], abs=1)
    eventually(lambda: not list((lab.folder / "slurm-notes").iterdir()))


def test_an_array_with_a_task_that_runs_out_of_memory_and_a_job_on_two_nodes(lab, start_slurm):
    slurm = start_slurm()

    array = slurm.submit("train ${SLURM_ARRAY_TASK_ID}0000 6", "--gres=gpu:1", "--array=1,2,9", "-A", "biology")
    whole = slurm.report(array, lambda report: [task["exit_status"] for task in report["tasks"]] == [0, 0, 1])

    assert [(task["id"], task["state"]) for task in whole["tasks"]] == [
        (f"{array}_1", "finished"),
        (f"{array}_2", "finished"),
        (f"{array}_9", "failed"),
    ]
    assert slurm.report(f"{array}_2")["peak_bytes"] == 20000 * MIB + CONTEXT_BYTES
    died = slurm.report(f"{array}_9", lambda report: report["why"])
    assert died["outcome"].startswith("exit status 1, OOM")
    assert not any("Ask for a card" in advice for advice in died["advice"])
    (group,) = json.loads(lab.run("usage", "--month", "--json").stdout)["groups"]
    assert (group["usage"]["name"], [count["jobs"] for count in group["ooms"]]) == ("biology", [1])

    # This holds GPU 0 of n1, so the two nodes give different GPUs to the next job.
    slurm.submit("sleep 600", "--gres=gpu:1", "-w", NODES["n1"])
    job = slurm.submit("srun train 5000 8", "-N2", "--gres=gpu:2")
    report = slurm.report(job, lambda report: report["exit_status"] == 0 and len(report["processes"]) == 2)

    assert gpus_of(report) == [("n1", "1", True), ("n1", "2", False), ("n2", "0", True), ("n2", "1", False)]
    assert "`--nodes=2 --gres=gpu:1`" in report["advice"][0]


def test_a_time_limit_a_cancel_and_a_requeue_are_told_apart_although_the_epilog_gets_status_0(start_slurm):
    slurm = start_slurm()
    timed, cancelled, requeued = (slurm.submit("train 1000 600", "--gres=gpu:1", "--time=10") for _ in range(3))
    for job in (timed, cancelled, requeued):
        slurm.report(job, lambda report: report["peak_bytes"])

    slurm.call("scancel", cancelled)
    slurm.call("scontrol", "update", f"job={timed}", "EndTime=now+1")

    assert slurm.report(cancelled)["state"] == "cancelled"
    slurm.call("scontrol", "requeue", requeued)
    assert slurm.report(requeued, lambda report: report["ended_at"])["state"] == "requeued"
    slurm.call("scontrol", "update", f"job={requeued}", "StartTime=now")
    again = slurm.report(requeued, lambda report: report["state"] == "running" and report["processes"])
    assert (again["gpu_count"], len(again["processes"])) == (1, 1)
    report = slurm.report(timed)
    assert (report["state"], report["outcome"]) == ("time_limit", "it reached its time limit")


def test_an_allocation_in_which_nothing_runs_is_alerted_to_its_account_until_it_ends(lab, start_slurm):
    with closing(Receiver()) as physics, closing(Receiver()) as biology:
        routes = "".join(
            f'[[routes]]\nwebhook = "{receiver.url}"\naccounts = ["{name}"]\n'
            for name, receiver in (("physics", physics), ("biology", biology))
        )
        (config := lab.folder / "server.toml").write_text(f'[alerts]\nidle_allocation_after = "3s"\n{routes}')
        slurm = start_slurm("--config", config)

        slurm.call("salloc", "--no-shell", "--gres=gpu:2", "-A", "physics")
        (alert,) = eventually(physics.alerts)
        slurm.call("scancel", alert["labels"]["job_id"])

        assert (alert["labels"]["user"], alert["labels"]["account"]) == ("root", "physics")
        assert "has done no work on GPU 0, 1" in alert["annotations"]["summary"]
        eventually(lambda: len(physics.story()) == 2)
        assert physics.story() == [("idle_allocation", "warning", status) for status in ("firing", "resolved")]
        assert biology.story() == []


def test_run_keeps_to_its_allocation_and_a_cluster_without_the_hook_still_has_reports(lab, start_slurm):
    slurm = start_slurm(hook=False)
    idle = slurm.submit("sleep 600", "--gres=gpu:1", "-w", NODES["n1"])

    job = slurm.submit("gpuroom run --mem 10G -- train 8000 12", "--gres=gpu:2", "-w", NODES["n1"], "-o", "run.out")
    # This is the recipe for a user whose admin has set up no mail.
    slurm.submit(f"gpuroom job {job} --wait 10s", f"--dependency=afterany:{job}", "-o", "report.out")
    report = slurm.report(job, lambda report: report["ended_at"])

    assert sorted((label, opened) for _, label, opened in gpus_of(report)) in (
        [("1", True), ("2", False)],
        [("1", False), ("2", True)],
    )
    assert (report["state"], report["exit_status"]) == ("ended", None)
    assert "need gpuroom's prolog and epilog" in report["notes"][-1]
    assert gpus_of(slurm.report(idle, lambda report: report["gpus"])) == [("n1", "0", False)]
    eventually(lambda: "Ask for 1 GPU, not 2" in (lab.folder / "report.out").read_text())
    assert "8.2 GiB" in (lab.folder / "run.out").read_text()
    own = json.loads(lab.run("job", "j1", "--json", env={"GPUROOM_NODE": "n1"}).stdout)
    assert (own["state"], own["peak_bytes"], own["gpus"][0]["worked"]) == ("finished", report["peak_bytes"], True)
    assert any(own["utilization"])
