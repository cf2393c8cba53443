"""A job's post-mortem on the page: what the probe found, and what the recording does not cover."""

import re

import msgspec
import pytest
from playwright.sync_api import expect

from gpuroom_core.units import GIB, MIB
from gpuroom_core.wire.api import Outcome
from gpuroom_core.wire.failure import Failure, SourceLine
from gpuroom_core.wire.run_facts import AllocatorCurves, AllocatorRecording, Holder, Oom, RunFacts
from support.story import card, job

# One worker for all of these, so that they share a browser and a server.
pytestmark = pytest.mark.xdist_group(__name__)

PHONE = {"width": 360, "height": 740}


def leak_facts(name="losses", text="loss = model(batch)", file="/home/trainer/train.py", gpu_label="0"):
    """A leak of 20 s inside a cache whose size does not change."""
    allocated = [(20.0 - second, size := (1000 + 300 * second) * MIB, size) for second in range(21)]
    curves = AllocatorCurves(allocated, [(ago_s, 7200 * MIB, 7200 * MIB) for ago_s in (20.0, 0.0)])
    growth = {"grows_by": "adding", "grows_at": SourceLine(file, 13, text="losses.append(loss)")}
    holders = [
        Holder(name, "tensors", 6 * GIB, 171, "list", [], "float32", 171, 6 * GIB, estimated=True, **growth),
        Holder("model", "parameters", 600 * MIB, 4, shape=[4096, 1024], dtype="bfloat16"),
        Holder("", "unnamed", 4096),
    ]
    location = SourceLine(file, 14, "evaluate", text)
    failure = Failure("gpu_oom", "PyTorch", "", 0, 900 * MIB, 8 * GIB, 592 * MIB, 7600 * MIB, 0, location=location)
    oom = Oom(7000 * MIB, 7200 * MIB, turnover=50.0, holders=holders)
    return RunFacts(failure, oom, AllocatorRecording(7, gpu_label, 7000 * MIB, curves, curves), uncaught=True)


def end_claimed_job(story):
    """Returns a function that posts the job's outcome, as `gpuroom run` does."""
    jobs = []
    story.add("n", card(8192, lambda at: jobs[0](at) if jobs else None))
    story.run(6)
    grant = story.call("POST", "claims", {"mem": "1G", "user": "trainer"}).json
    jobs.append(job(7, 7600, end=27, claim_id=grant["id"]))
    story.run(26)

    def post_outcome(facts, exit_status=1):
        body = msgspec.json.encode(Outcome("key", exit_status, 20.0, facts=facts))
        answer = story.call("POST", f"claims/{grant['id']}/outcome", body, grant["secret"])
        assert answer.status == 204, answer.text

    return post_outcome


def visit_ended(visit, story, pid=7, **options):
    (process,) = [each for each in story.get("processes?state=ended")["processes"] if each["pid"] == pid]
    return visit(story.settings.own_url, f"/#/process/{process['id']}", **options)


def point_at(chart, width_ratio):
    """Returns the tip that appears."""
    box = chart.bounding_box()
    chart.hover(position={"x": width_ratio * box["width"], "y": box["height"] / 2})
    return chart.locator(".tip")


def test_the_probes_findings_appear_when_the_outcome_arrives_after_the_ending(tell, visit):
    story = tell()
    post_outcome = end_claimed_job(story)
    page = visit_ended(visit, story)
    expect(page.locator(".chart .own .crest")).to_have_count(1)
    expect(page.locator(".allocator, .holders, .failing-line")).to_have_count(0)

    post_outcome(leak_facts())

    expect(page.locator(".verdict h2")).to_have_text("A memory leak")
    expect(page.locator(".failing-line p")).to_have_text("/home/trainer/train.py:14, in evaluate, asking for 900 MiB")
    expect(page.locator(".source-text")).to_have_text("loss = model(batch)")
    assert [row.locator("td").all_inner_texts() for row in page.locator(".holders tbody tr").all()] == [
        [
            "losses",
            "Tensors in a list, with their autograd graphs",
            "about 6.0 GiB",
            "171",
            "scalar, float32",
            "train.py:13\nlosses.append(loss)",
        ],
        ["model", "Parameters", "600 MiB", "4", "4096 \N{MULTIPLICATION SIGN} 1024, bfloat16", ""],
        ["\N{EN DASH}", "Tensors that no variable leads to", "under 1 MiB", "\N{EN DASH}", "\N{EN DASH}", ""],
    ]
    expect(page.locator(".panel", has_text="Evidence")).to_contain_text("It exited with status 1.")
    expect(page.locator(".allocator .legend li")).to_have_text(["Allocated to tensors", "Reserved (tensors and cache)"])
    tip = point_at(page.locator(".allocator .chart"), 0.54)
    expect(tip).to_contain_text("before the OOM")
    expect(tip.locator("div")).to_have_text(["Reserved (tensors and cache): 7.0 GiB", "Allocated to tensors: 3.9 GiB"])


def test_curves_without_an_oom_end_at_the_last_sample_and_say_whose_they_are(tell, visit):
    story = tell()
    end_claimed_job(story)(RunFacts(allocator=leak_facts(gpu_label="3").allocator), exit_status=0)
    page = visit_ended(visit, story)

    expect(page.locator(".verdict h2")).to_have_text("Finished without an error")
    expect(page.locator(".allocator svg")).to_contain_text("last sample")
    expect(page.locator(".allocator .note")).to_contain_text("PID 7 on GPU 3")
    expect(page.locator(".allocator .limit, .holders, .failing-line")).to_have_count(0)


@pytest.mark.parametrize(
    "text", ["<img src=x onerror=alert(1)><b>", "a'b\"c `id` &amp; </code>", "W" * 200], ids=["html", "quotes", "long"]
)
def test_hostile_names_and_source_lines_stay_text_and_fit_a_phone(tell, visit, text):
    story = tell()
    facts = leak_facts(name=text, text=text, file=text)
    facts.failure.location.function = facts.oom.holders[0].container = facts.oom.holders[0].grows_at.text = text
    end_claimed_job(story)(facts)
    page = visit_ended(visit, story, viewport=PHONE)

    expect(page.locator(".failing-line code")).to_have_text([f"{text}:14", text, text])
    expect(page.locator(".holders tbody tr").first.locator("code")).to_have_text([text, text])
    expect(page.locator("main img, main b")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    assert page.locator(".holders .scroller").evaluate("table => table.scrollWidth <= table.clientWidth")


def test_sizes_and_curves_remain_where_an_admin_hides_commands(tell, visit):
    story = tell(hide_commands=True)
    end_claimed_job(story)(leak_facts())
    page = visit_ended(visit, story)

    expect(page.locator(".holders td.size")).to_have_text(["about 6.0 GiB", "600 MiB", "under 1 MiB"])
    expect(page.locator(".allocator .crest")).to_have_count(2)
    expect(page.locator(".failing-line, .holders code")).to_have_count(0)
    expect(page.locator("main")).not_to_contain_text(re.compile(r"losses|train\.py"))


def test_a_gap_in_the_readings_stays_blank(tell, visit):
    story = tell()
    story.add("n", card(8192, job(7, 4096, end=130)))
    story.run(80)
    story.now += 30
    story.run(26)
    page = visit_ended(visit, story)

    expect(page.locator(".chart .crest")).to_have_count(3)
    assert [crest.get_attribute("d").count("M") for crest in page.locator(".chart .crest").all()] == [2, 2, 2]
    expect(point_at(page.locator(".chart").last, 0.5)).to_contain_text("This job: no reading")
    expect(point_at(page.locator(".chart").last, 0.9)).to_contain_text("This job: 4.0 GiB")


def test_an_end_that_was_not_observed_is_not_called_the_end(tell, visit):
    story = tell()
    story.add("n", card(8192, job(7, 4096, end=200)))
    story.run(80)
    story.now += 600
    story.run(6)
    page = visit_ended(visit, story)

    expect(page.locator(".verdict h2")).to_have_text("The end was not observed")
    expect(page.locator("p.facts")).to_contain_text("last seen")
    expect(page.locator(".verdict header")).to_contain_text("ran for at least")
    expect(page.locator(".chart text", has_text="last seen")).to_have_count(2)
    expect(page.locator(".chart text", has_text="end")).to_have_count(0)
    expect(point_at(page.locator(".chart").last, 0.5)).to_contain_text("before it was last seen")
    expect(page.get_by_text("It ended at some time in the next 10 min")).to_be_visible()


@pytest.mark.parametrize(("start_s", "heading"), [(10, "A minute before"), (70, "When this job began")])
def test_the_neighbours_table_says_who_left_and_when_their_sizes_were_read(tell, visit, start_s, heading):
    story = tell()
    leaver, stayer = job(8, 2048, end=80, command="python leaver.py"), job(9, 1024, command="python stayer.py")
    story.add("n", card(8192, job(7, 4096, start=start_s, end=100), leaver, stayer))
    story.run(106)
    page = visit_ended(visit, story)

    expect(page.locator("td.job")).to_have_text(["leaver.pyleft 20 s before the end", "stayer.py"])
    expect(page.locator("th").nth(4)).to_have_text(heading)
    expect(page.locator("tbody tr").first.locator("td.number")).to_have_text(["8", "80 s", "2.0 GiB", "2.0 GiB"])
