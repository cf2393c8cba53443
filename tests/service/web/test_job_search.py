"""The filters of the lists of jobs and processes, on both databases."""

from gpuroom_agent.sources.simulation.source import simulated_uuid
from support.story import card, job


def pids(story, query):
    return sorted(each["pid"] for each in story.get(f"processes?{query}")["processes"])


def test_a_part_of_a_name_matches_in_any_case_and_an_exact_name_matches_only_itself(story):
    story.add("gpu1", card(8192, job(1, 100, end=5, user="ann"), job(2, 100, user="Annette")))
    story.add("gpu10", card(8192, job(3, 100, end=5, user="Annette"), job(4, 100, end=5, user="bob")))
    story.run(15)

    assert pids(story, "user_like=ANN") == [1, 2, 3]
    assert pids(story, "user_like=ann") == [1]
    assert pids(story, "node_like=gpu1") == [1, 2]
    assert pids(story, "node_like=U1&user_like=nett") == [2, 3]
    assert pids(story, "user_like=%25") == []
    assert [each["user"] for each in story.get("jobs?user_like=NETT")["jobs"]] == ["Annette"]


def test_a_uuid_in_a_command_does_not_make_a_process_belong_to_that_gpu(story):
    first = simulated_uuid("n", 0)
    story.add("n", card(8192, job(1, 100, end=5), job(2, 100)), card(8192, job(3, 100, end=5, command=f"a {first}")))
    story.run(15)

    assert pids(story, f"uuid={first}") == [1, 2]


def test_the_processes_of_a_silent_node_are_given_only_on_request_and_have_no_countdown(tell):
    story = tell()
    story.add("n", card(8192, job(7, lambda at: 3000 + 4 * at)))
    story.run(900, step_s=10)
    (before,) = story.get("processes")["processes"]
    assert before["oom_in_seconds"] and before["last_seen_at"] is None
    story.now += 60

    assert story.get("processes")["processes"] == []
    assert story.call("GET", f"processes/{before['id']}/why").status == 404
    (after,) = story.get("processes?with_silent=true")["processes"]
    assert (after["last_seen_at"], after["oom_in_seconds"]) == ("2027-01-15T08:15:00Z", None)
    assert "n has stopped reporting" in story.get(f"processes/{before['id']}/why?with_silent=true")["summary"]
