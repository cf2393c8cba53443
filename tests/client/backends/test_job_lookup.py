import json

from gpuroom.backends.run_records import RunRecord, RunRecords
from gpuroom_agent.processes.accounts import my_name
from gpuroom_core.wire.api import Run, to_datetime
from gpuroom_core.wire.failure import Failure
from gpuroom_core.wire.run_facts import AllocatorCurves, AllocatorRecording, RunFacts
from support.story import START, card, job


def test_a_job_is_found_by_pid_slurm_job_pod_or_user(lab, tell):
    story = tell()
    story.add(
        "a", card(81920, job(7, 1000, end=10, slurm_job="211"), job(8, 2000, end=40, pod="trainer-0"), job(9, 3000))
    )
    story.add("b", card(81920, job(7, 4000, end=10, user="tuner")))
    story.run(60)

    def why(*arguments):
        result = lab.run("why", "--json", "--url", story.settings.own_url, *arguments)
        return json.loads(result.stdout) if result.returncode == 0 else result.stderr

    def peak_mib(*arguments):
        return why(*arguments)["ending"]["process"]["peak_bytes"] // 2**20

    assert "several nodes: a, b" in why("7")
    assert [peak_mib("7", "--node", "b"), peak_mib("211"), peak_mib("research/trainer-0")] == [4000, 1000, 2000]
    assert peak_mib("--user", "trainer") == 2000
    assert why("9")["summary"] == "[simulated] This process is still running."
    assert "--log" in why("12345")


def test_the_probes_findings_join_the_servers_recording_of_a_job_with_no_claim(lab, tell):
    story = tell()
    story.add("a", card(81920, job(7, 1000, end=10, user=my_name())))
    story.run(20)
    curves = AllocatorCurves([], [])
    facts = RunFacts(
        Failure("other_error", "Python", "KeyError"), allocator=AllocatorRecording(7, "0", 0, curves, curves)
    )
    run = Run("no claim", my_name(), "watch", 1, 9, None, False, to_datetime(START + 9))
    RunRecords(lab.folder / "data").add(RunRecord(run, [7], None, None, [], facts))

    why = json.loads(lab.run("why", "--json", "--url", story.settings.own_url).stdout)

    assert (why["cause"], why["ending"]["process"]["identity"]["pid"]) == ("other_error", 7)
