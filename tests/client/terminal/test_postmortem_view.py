import io

import pytest

from gpuroom.terminal.charts import sparkline
from gpuroom.terminal.postmortem_view import print_postmortem
from gpuroom_core.postmortem.failure_log import read_failure
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.tracking.events import XidEvent
from support.timeline import EPOCH, Job, Timeline

MXNET = read_failure(["MXNetError: pooled_storage_manager.h:9: cudaMalloc failed: out of memory"])


@pytest.fixture
def ending():
    bursting = Job(lambda age_s: 20_500 if age_s >= 895 else 9_000, end_s=900)
    return Timeline(bursting, Job(lambda _: 3_000, pid=200, user="[red]tuner\x1b[2J")).run(905).endings[0]


def shown(postmortem, ending):
    file = io.StringIO()
    print_postmortem(postmortem, ending, file)
    return file.getvalue()


def test_the_report_has_every_part_and_is_plain_text_in_80_columns(ending, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")

    text = shown(explain(ending, 1), ending)

    assert text.startswith("Verdict: spike (medium confidence)\n")
    for part in ("Evidence", "Its life", "Its last minute", "Also on this GPU", "What to try", "[red]tuner\\x1b[2J"):
        assert part in text
    assert all(len(line) <= 80 and line.isprintable() for line in text.splitlines())


def test_an_ending_with_no_recording_is_unknown_and_has_no_plot(ending):
    ending.recording = None

    text = shown(explain(ending, 1), ending)

    assert "Verdict: unknown" in text and "its peak was 20.0 GiB" in text and "█" not in text


@pytest.mark.parametrize(("status", "words"), [(0, "finished"), (137, "killed"), (143, "told to stop")])
def test_a_full_gpu_is_not_blamed_for_an_exit_that_it_cannot_cause(ending, status, words):
    found = explain(ending, status)

    assert found.verdict == "not_memory" and words in found.summary


def test_a_programs_xid_is_evidence_against_memory():
    timeline = Timeline(Job(lambda _: 23_000, end_s=600)).run(595)
    timeline.send(XidEvent(EPOCH + 598, 0, 31))

    found = explain(timeline.run(605).endings[0], 1)

    assert found.verdict == "not_memory" and "Xid 31" in found.evidence[-1]


def test_a_job_that_was_never_listed_is_explained_by_the_gpus_it_could_see():
    gpus = Timeline(Job(lambda _: 23_900), Job(lambda _: 4_000, gpu=1), gpus=2).run(10).gpus

    text = shown(explain(None, 1, MXNET, gpus=gpus), None)

    assert "Verdict: wrong_gpu" in text and "GPU 0 holds 23.3 GiB" in text and "gpuroom run" in text
    assert explain(None, 1, MXNET, gpus=gpus[:1]).verdict == "neighbour"


def test_a_sparkline_distinguishes_zero_from_unknown():
    assert sparkline([None, 0, 4, 8, 99], 8) == " ▁▄██"
