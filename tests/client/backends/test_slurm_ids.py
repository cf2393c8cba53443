"""`why` takes the ids that `squeue` shows."""

import json

import pytest

from gpuroom_agent.processes.slurm import slurm_ids
from support.fakenvml import Gpu, Proc
from support.programs import eventually
from support.story import card, job

COMPONENTS = {"SLURM_JOB_ID_HET_GROUP_0": "50", "SLURM_JOB_ID_HET_GROUP_1": "51"}


def task(job_id, index):
    return {"SLURM_JOB_ID": str(job_id), "SLURM_ARRAY_JOB_ID": "36", "SLURM_ARRAY_TASK_ID": str(index)}


@pytest.mark.parametrize(
    ("variables", "cgroup_job", "expected"),
    [
        (task(38, 2), "s8G5M22WGXB100", ("38", "36_2")),
        (task(38, 2), "99", ("99", None)),
        (task(38, "2\n"), None, ("38", None)),
        (COMPONENTS | {"SLURM_JOB_ID": "50"}, "51", ("51", "50+1")),
        (COMPONENTS | {"SLURM_JOB_ID": "50"}, None, ("50", "50+0")),
        (COMPONENTS | {"SLURM_JOB_ID": "70"}, None, ("70", None)),
        ({}, None, (None, None)),
    ],
)
def test_variables_give_an_alias_only_if_they_are_about_this_job(variables, cgroup_job, expected):
    assert slurm_ids(variables, cgroup_job) == expected


@pytest.mark.parametrize("has_server", [False, True])
def test_the_tasks_of_run_are_found_and_the_array_stands_for_its_failed_task(lab, has_server):
    lab.driver.set([Gpu(24576)])
    if has_server:
        lab.server("up").gpus(1)
    # The last task of an array has the array's own id.
    for variables, status in ((task(38, 2), 7), (task(36, 20), 0), (COMPONENTS | {"SLURM_JOB_ID": "51"}, 9)):
        assert lab.run("run", "--", "sh", "-c", f"exit {status}", env=variables).returncode == status

    answers = {name: lab.run("why", "--json", name) for name in ("36_2", "36_20", "36", "50+1")}

    assert [json.loads(answer.stdout)["exit_status"] for answer in answers.values()] == [7, 0, 7, 9]
    assert "This explains Slurm job 36_2. Also on record: 36_20." in answers["36"].stderr
    assert "Also on record" not in answers["36_2"].stderr
    assert lab.run("why", "36_3").returncode == 1


def test_a_task_that_only_the_agent_saw_is_found_while_it_runs_and_afterwards(lab):
    process = lab.job(env=task(38, 2))
    lab.driver.set([Gpu(24576, [Proc(process.pid, 1000)])])
    server = lab.server("up")
    eventually(lambda: server.get("processes?slurm_job=36_2")["processes"])
    assert "still running" in lab.run("why", "36_2").stdout
    assert "[Slurm 36_2]" in lab.run("status").stdout

    lab.driver.set([Gpu(24576)])
    eventually(lambda: server.get("processes?state=ended")["processes"])

    for name in ("36_2", "38", "36"):
        assert json.loads(lab.run("why", "--json", name).stdout)["ending"]["process"]["identity"]["pid"] == process.pid


def test_the_server_tells_similar_ids_apart_and_an_array_stands_for_its_failed_task(lab, story):
    def slurm(pid, alias, mib=1000, end=220, **more):
        return card(10000, job(pid, mib, end=end, slurm_job=str(pid + 1000), slurm_alias=alias, **more))

    leaking = slurm(1, "36_2", lambda at: 2000 + 40 * int(at), end=200)
    others = slurm(4, "136_2"), slurm(5, None, command="python run36_2.py"), slurm(6, "50+1")
    story.add("n", leaking, slurm(2, "36_20"), slurm(3, "36_3", end=999), *others)
    story.run(240, step_s=2)

    def pids(query):
        return [process["pid"] for process in story.get(f"processes?slurm_job={query}")["processes"]]

    def why(name):
        result = lab.run("why", "--json", "--url", story.settings.own_url, name)
        return json.loads(result.stdout)["ending"]["process"]["identity"]["pid"], result.stderr

    assert [pids(query) for query in ("36_2", "36", "36&offset=2", "1002", "50")] == [[1], [3, 2, 1], [1], [2], [6]]
    assert why("50+1") == (6, "")
    pid, note = why("36")
    assert (pid, "Also on record: 36_3, 36_20." in note) == (1, True)
