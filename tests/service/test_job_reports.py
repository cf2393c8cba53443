"""`GET jobs/ID` and `gpuroom job`, from scripted nodes through the real tracker and server."""

import json

import pytest
from msgspec import structs

from gpuroom_core.tracking.events import JobList, JobSample
from gpuroom_core.units import DAY_S, GIB, MIB
from gpuroom_core.wire.report import JobExit
from support.scheduled import FINISHED, given, pod, process_of, slurm_job
from support.story import card, job

TRAIN = slurm_job(7, name="train")


def use_of(report):
    return [(gpu["node"], gpu["label"], gpu["opened"], gpu["worked"]) for gpu in report["gpus"]]


def test_one_report_covers_all_nodes_ranks_and_gpus(story):
    turn = (structs.replace(TRAIN, node_count=2), 0, 600, FINISHED)
    ranks = [process_of(TRAIN, 10 + rank, 9216 - rank, 0, 600, local_rank=rank) for rank in range(2)]
    context = process_of(TRAIN, 10, 500, 0, 600, busy=False)
    story.add("a", given(turn, processes=ranks[:1]), given(turn, processes=[context]), card(81920, job(99, 70000)))
    story.add("b", given(turn), given(turn, processes=ranks[1:]))
    story.run(620, step_s=5)

    report = story.get("jobs/7")

    assert use_of(report) == [
        ("a", "0", True, True),
        ("a", "1", True, False),
        ("b", "0", False, False),
        ("b", "1", True, True),
    ]
    assert (report["state"], report["exit_status"], report["duration_seconds"]) == ("finished", 0, 600)
    assert (report["peak_bytes"], report["unused_gpu_count"], report["utilization_ratio"]) == (9 * GIB, 2, 0.38)
    assert [(each["node"], each["pid"], each["local_rank"]) for each in report["processes"]] == [
        ("a", 10, 0),
        ("a", 10, None),
        ("b", 11, 1),
    ]
    assert report["advice"][0].startswith("Ask for 2 GPUs, not 4: `--nodes=2 --gres=gpu:1`.")
    assert "Ask for a card with 16 GiB, if" in report["advice"][1]  # Two GPUs cannot be MIG slices.
    assert report["notes"] == []


def test_utilisation_over_time_shows_when_the_job_stopped_working(tell):
    story = tell()
    halves = [process_of(TRAIN, 1, 60000, 0, 1200), process_of(TRAIN, 2, 60000, 1200, 2400, busy=False)]
    story.add("a", given((TRAIN, 0, 2400, FINISHED), (slurm_job(8), 2400), processes=[*halves, job(3, 900, 2400)]))
    story.run(2700, step_s=5)
    fresh = story.get("jobs/7")
    story.nodes.clear()
    story.now += DAY_S  # Only the minutes are left.
    story.run(5, step_s=5)

    for report in (fresh, story.get("jobs/7")):
        assert report["utilization"] == pytest.approx([0.76] * 20 + [0] * 20, abs=0.08)
        assert report["gpus"][0]["idle_seconds"] == pytest.approx(1200 - 60, abs=15)
        assert not report["gpus"][0]["shared"]


@pytest.mark.parametrize(
    ("peak_mib", "name", "total_mib", "advice"),
    [
        (6000, "NVIDIA A100-SXM4-80GB", 81920, "Ask for a card with 16 GiB or a MIG slice 1g.10gb,"),
        (30000, "NVIDIA H100 80GB HBM3", 81559, "Ask for a card with 40 GiB or a MIG slice 3g.40gb,"),
        (6000, "NVIDIA L40S", 46068, "Ask for a card with 16 GiB, if"),
        (50000, "NVIDIA A100-SXM4-80GB", 81920, "ask for the same"),
        (2000, "Tesla T4", 15360, "ask for the same"),
    ],
)
def test_a_smaller_card_is_advised_only_if_there_is_one_with_a_margin(tell, peak_mib, name, total_mib, advice):
    story, spiking = tell(), process_of(TRAIN, 1, lambda at: peak_mib if at == 100 else 1000, end=200)
    gpu = given((TRAIN, 0, 200, FINISHED), processes=[spiking], total_mib=total_mib)
    story.add("a", type(gpu)(**vars(gpu) | {"name": name}))
    story.run(210)

    (found,) = story.get("jobs/7")["advice"]
    assert advice in found


@pytest.mark.parametrize(
    ("exit", "state", "status"),
    [
        (JobExit(exit_status=2), "failed", 2),
        (JobExit(signal=15, reason="TimeLimit"), "time_limit", 143),
        (JobExit(signal=15), "cancelled", 143),
        (JobExit(signal=11), "failed", 139),
        (JobExit(signal=125, reason="OutOfMemory"), "failed", 253),
        (None, "ended", None),
    ],
)
def test_how_it_ended(tell, exit, state, status):
    story = tell()
    story.add("a", given((TRAIN, 0, 30, exit), processes=[process_of(TRAIN, 1, 50000, end=30)]))
    story.run(40)

    report = story.get("jobs/7")
    assert (report["state"], report["exit_status"], report["cause"]) == (state, status, None)


@pytest.mark.parametrize(("exit", "cause"), [(JobExit(exit_status=1), "leak"), (FINISHED, None)])
def test_a_job_that_died_of_a_leak_is_not_told_to_ask_for_less(tell, exit, cause):
    story, turn = tell(), (TRAIN, 0, 900, exit)
    leaking = process_of(TRAIN, 1, lambda at: 6400 + 20 * at, end=900)
    story.add("a", given(turn, processes=[leaking], total_mib=24576), given(turn))
    story.run(1100, step_s=2)

    report, (group,) = story.get("jobs/7"), story.get("usage/report")["groups"]
    assert report["cause"] == cause
    why = story.get(f"processes/{report['processes'][0]['id']}/why")
    assert (why["exit_status"], why["cause"]) == (exit.exit_status, cause or "finished")
    assert "may have ended normally" not in why["summary"]
    assert any(advice.startswith("Ask for 1 GPU") for advice in report["advice"]) == (cause is None)
    assert [(count["cause"], count["jobs"]) for count in group["ooms"]] == [("leak", 1)] * bool(cause)


def test_an_array_lists_its_tasks_and_is_sized_for_the_largest(story):
    tasks = [slurm_job(number, slurm_alias=f"36_{task}") for number, task in ((37, 2), (38, 10), (36, 11))]
    other = slurm_job(400, slurm_alias="361_2")
    processes = [process_of(task, at + 1, 5000 * (at + 1), 100 * at, 100 * at + 100) for at, task in enumerate(tasks)]
    turns = [(task, 100 * at, 100 * at + 100, FINISHED) for at, task in enumerate(tasks)]
    story.add("a", given(*turns, processes=processes), given((other,)))
    story.run(310, step_s=5)

    whole = story.get("jobs/36")

    assert [(task["id"], task["peak_bytes"] // MIB) for task in whole["tasks"]] == [
        ("36_2", 5000),
        ("36_10", 10000),
        ("36_11", 15000),
    ]
    assert (whole["state"], whole["outcome"]) == ("finished", "3 finished")
    assert "Its peak was 14.6 GiB" in whole["advice"][0]
    assert story.get("jobs/36_11")["peak_bytes"] == 15000 * MIB
    assert story.get("jobs/38")["id"] == "36_10"
    assert story.call("GET", "jobs/36_1").status == 404


def test_a_pod_is_found_by_its_name_unless_two_namespaces_have_it(story):
    story.add("a", given((pod("train-0"),)), given((pod("train-0", "vision"),)), given((pod("serve"),)))
    story.run(100, step_s=5)

    both = story.call("GET", "jobs/train-0")

    assert both.status == 409 and "speech/train-0, vision/train-0" in both.json["error"]
    assert use_of(story.get("jobs/vision/train-0")) == [("a", "1", False, False)]
    assert story.get("jobs/serve")["id"] == "speech/serve"
    assert story.call("GET", "jobs/vision/serve").json["code"] == "unknown_job"


@pytest.mark.parametrize("again", [pod("train-0"), TRAIN], ids=["pod", "requeued"])
def test_only_the_latest_job_of_a_name_is_reported(tell, again):
    story = tell()
    processes = [process_of(again, 1, 70000, 0, 100), process_of(again, 2, 3000, 300)]
    story.add("a", given((again, 0, 100, JobExit(exit_status=1)), (again, 300), processes=processes))
    story.run(400, step_s=5)

    report = story.get(f"jobs/{again.id}")
    assert (report["state"], report["peak_bytes"], len(report["processes"])) == ("running", 3000 * MIB, 1)
    assert "An earlier job had the same name" in report["notes"][-1]


def test_what_was_not_seen_is_not_called_unused_and_a_silent_job_is_not_called_running(tell):
    story = tell()
    node = story.add("a", given((TRAIN,), processes=[process_of(TRAIN, 1, 900)]), given((TRAIN,)))
    story.run(100, step_s=5)
    story.nodes.clear()
    story.run(1000, step_s=50)
    assert story.get("jobs/7")["state"] == "unknown"

    story.nodes["a"] = node
    story.run(100, step_s=5)

    report = story.get("jobs/7")
    assert (report["state"], use_of(report)[1]) == ("running", ("a", "1", None, None))
    assert report["advice"] == []
    assert story.get("usage/report")["groups"][0]["oversized_jobs"] == []
    assert "only a part of its time" in report["notes"][0]


def test_a_gpu_that_worked_only_for_a_moment_is_one_too_many_and_a_time_limit_asks_for_time(tell):
    story, turn = tell(), (TRAIN, 0, 3600, JobExit(signal=15, reason="TimeLimit"))
    ranks = [process_of(TRAIN, 1, 60000, end=3600), process_of(TRAIN, 2, 60000, end=20)]
    story.add("a", *(given(turn, processes=[rank]) for rank in ranks))
    story.run(3620, step_s=10)

    assert [advice[:24] for advice in story.get("jobs/7.batch")["advice"]] == [
        "Ask for more time with `",
        "Ask for 1 GPU, not 2: `-",
        "It did not run to its en",
    ]


def test_a_job_that_began_before_the_agent_is_counted_as_held_but_not_as_used(tell):
    story = tell()
    node = story.add("a", card(81920))
    uuid = story.get("gpus")["gpus"][0]["uuid"]
    node.monitor.apply([JobList([JobSample(TRAIN, [uuid], story.now - 3 * 3600)])])
    story.run(360, step_s=5)

    (line,) = story.get("usage?by=job")["usage"]
    assert (line["allocated_gpu_hours"], line["idle_gpu_hours"]) == pytest.approx((3.1, 0.1), abs=0.02)


def test_a_job_on_a_node_without_an_agent_gets_no_advice(tell):
    story = tell()
    story.add("a", given((structs.replace(TRAIN, node_count=4),)))
    story.run(100, step_s=5)

    report = story.get("jobs/7")
    assert report["advice"] == []
    assert report["notes"] == ["It has 4 nodes, but gpuroom has seen it on only 1 node, so there is no advice."]


def test_an_agent_that_sends_no_jobs_still_gives_peaks_and_ranks(story):
    node = story.add("a", card(81920, process_of(TRAIN, 1, 9000, 5, 50)), card(81920, process_of(TRAIN, 2, 4000, 5)))
    story.nodes.clear()
    for _ in range(20):
        story.now += 5
        node.sample(story.now)
        assert story.post(structs.replace(node.report(story.now), jobs=[])).status == 200

    report = story.get("jobs/7")
    assert [(gpu["peak_bytes"] // MIB, gpu["utilization_ratio"]) for gpu in report["gpus"]] == [
        (9000, None),
        (4000, None),
    ]
    assert report["state"] == "running"


def test_reports_that_come_twice_or_out_of_order_change_nothing(story):
    node = story.add("a", given((TRAIN, 0, 100, FINISHED), processes=[process_of(TRAIN, 1, 9000, end=100)]))
    story.nodes.clear()
    reports = []
    for _ in range(22):
        story.now += 5
        node.sample(story.now)
        reports.append(node.report(story.now))
        story.post(reports[-1])
    before = story.get("jobs/7"), story.get("usage?by=job")

    assert story.post(*(structs.replace(each, reading=None) for each in reversed(reports))).status == 200

    assert (story.get("jobs/7"), story.get("usage?by=job")) == before
    assert before[0]["state"] == "finished"


def test_hidden_commands_hide_the_name_of_a_job(tell):
    story = tell()
    story.add("a", given((TRAIN, 0, 20), processes=[process_of(TRAIN, 1, 900, end=20)]))
    story.run(30)
    story.settings.hide_commands = True

    assert "train.py" not in json.dumps(report := story.get("jobs/7"))
    assert report["name"] is None


def test_the_command_keeps_text_as_text_and_names_the_fix(tell, lab):
    story, odd = tell(), slurm_job(7, "[bold]x", name="a\x1b[2Jb")
    story.add("a", given((odd,)))
    story.run(100, step_s=5)
    lab.env["GPUROOM_URL"] = story.settings.own_url

    shown = lab.run("job", env={"SLURM_JOB_ID": "7"}).stdout

    assert shown.startswith("[simulated] Slurm job 7 (a\\x1b[2Jb), user trainer, account [bold]x\n")
    assert "never opened" in shown and "It did no work on its GPU." in shown
    for arguments, words in (((), "Name a job"), (("8",), "No Slurm job or pod '8'"), (("../x?y",), "No Slurm job")):
        result = lab.run("job", *arguments)
        assert result.returncode and words in result.stderr
