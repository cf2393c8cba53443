"""Verdicts and live warnings from the probe's records, which these tests make up, so they need no PyTorch."""

import msgspec
import pytest

from gpuroom_core.postmortem.cache_words import describe_cache
from gpuroom_core.postmortem.probe_log import ProbeLog
from gpuroom_core.postmortem.verdict import explain
from gpuroom_core.units import GIB
from gpuroom_core.wire.failure import SourceLine
from gpuroom_core.wire.probe import AllocatorSample, ErrorRecord, FoundHolder, MemoryRecord, OomRecord, RaisedError
from gpuroom_core.wire.report import Device, Gpu
from gpuroom_core.wire.run_facts import RunFacts
from gpuroom_core.wire.scrubbing import without_job_text

SOURCE = ["for batch in data:\n", "    loss = model(batch)\n", "    losses.append(loss)\n"]
TOTAL_GIB = 24
OOM_ERROR = "torch.OutOfMemoryError", "CUDA out of memory. Tried to allocate 256.00 MiB."


def holder(name, gib, kind="tensors", **fields):
    return FoundHolder(name, kind, int(gib * GIB), files=["/src/train.py"], aliases=[], **fields)


LOSSES = holder("losses", 21, tensors=171, container="list", graphs=171, graph_bytes=21 * GIB)


class Process:
    def __init__(self, log, pid=1, rank=None, at=0.0, gpu="0"):
        self.log, self.pid, self.rank, self.at, self.gpu = log, pid, rank, at, gpu
        self.allocated_gib = self.reserved_gib = self.peak_gib = self.allocations = 0

    def sample(self):
        sizes = (int(gib * GIB) for gib in (self.allocated_gib, self.reserved_gib, self.peak_gib))
        return AllocatorSample(self.at, *sizes, self.allocations, 100)

    def run(self, seconds, allocated, reserved=None, allocations_per_s=500):
        """`allocated` and `reserved` give GiB from the seconds since this call. It yields after each second."""
        for second in range(seconds):
            samples = []
            for tenth in range(1, 11):
                self.at, self.allocations = self.at + 0.1, self.allocations + allocations_per_s // 10
                self.allocated_gib = allocated(second + tenth / 10)
                self.peak_gib = max(self.peak_gib, self.allocated_gib)
                self.reserved_gib = reserved(second + tenth / 10) if reserved else self.peak_gib
                samples.append(self.sample())
            yield self.log.add(MemoryRecord(self.pid, self.rank, self.at, 0, self.gpu, samples))

    def train(self, *arguments, **options):
        list(self.run(*arguments, **options))
        return self

    def oom(self, requested_gib, *holders, others_gib=0, limit_gib=TOTAL_GIB, line=2):
        sizes = (requested_gib, limit_gib, TOTAL_GIB - self.reserved_gib - others_gib - 0.4, TOTAL_GIB)
        place = SourceLine("/src/train.py", line)
        figures = (*(int(gib * GIB) for gib in sizes), "2.14.1", place, "forward", list(holders))
        self.log.add(OomRecord(self.pid, self.rank, self.at, 0, self.gpu, self.sample(), *figures))
        return self

    def fail(self, *errors):
        chain = [RaisedError(*error, SourceLine("/src/train.py", 9)) for error in errors]
        self.log.add(ErrorRecord(self.pid, self.rank, self.at, chain, uncaught=True))
        return self


@pytest.fixture
def log():
    return ProbeLog({"0": ("3", "GPU-3")})


def facts_of(log):
    facts = log.facts(1000, lambda path: SOURCE)
    return msgspec.json.decode(msgspec.json.encode(facts), type=RunFacts)


def why(log, status=1):
    return explain(None, status, facts=facts_of(log))


def leak(log):
    Process(log).train(20, lambda at: 1.4 + 1.1 * at).oom(0.25, LOSSES).fail(OOM_ERROR)


def test_a_leak_names_the_line_the_holder_the_rate_and_the_fix(log):
    leak(log)

    found = why(log)

    assert (found.verdict, found.confidence) == ("leak", "high")
    assert found.summary == (
        "Out of memory on GPU 3 at train.py:2, asking for 256 MiB. losses (train.py:3) holds 21.0 GiB: a list of 171 "
        "tensors that still carry their autograd graphs. Allocated memory rose by 1.1 GiB/s for 20 s."
    )
    assert found.suggestions[0] == "Keep loss.item() or loss.detach() there, not loss."


def test_kept_outputs_are_not_advised_to_become_numbers(log):
    outputs = msgspec.structs.replace(LOSSES, shape=[8192, 4096])
    Process(log).train(20, lambda at: 1.4 + 1.1 * at).oom(0.25, outputs).fail(OOM_ERROR)

    assert why(log).suggestions[0].startswith("Call .detach().cpu() on what is kept")


def test_hiding_the_source_keeps_the_verdict(log):
    leak(log)

    found = explain(None, 1, facts=without_job_text(facts_of(log)))

    text = msgspec.json.encode(found).decode()
    assert (found.verdict, "train.py" in text, "losses" in text) == ("leak", False, False)


def test_a_list_that_stopped_growing_long_ago_is_not_a_leak(log):
    Process(log).train(2, lambda at: 7 * at).train(60, lambda _: 14).oom(12, holder("losses", 13, tensors=50))

    assert why(log).verdict == "spike"


def test_a_leak_is_told_from_a_larger_list_that_was_filled_once(log):
    data = holder("losses", 14, tensors=50, container="list")
    job = Process(log).train(10, lambda _: 14).train(20, lambda at: 14 + 0.46 * at)
    job.oom(0.25, data, holder("cache", 9, tensors=70, container="dict")).fail(OOM_ERROR)

    assert "cache holds 9.0 GiB" in why(log).summary


def test_a_slow_load_of_a_model_is_not_a_leak(log):
    loading = Process(log).train(30, lambda at: 0.78 * at, allocations_per_s=10)
    loading.oom(0.25, holder("model", 23.4, "parameters", tensors=300)).fail(OOM_ERROR)

    found = why(log)

    assert (found.verdict, "bfloat16" in found.suggestions[0]) == ("too_big", True)


def test_a_first_step_that_does_not_fit_is_too_big_however_long_the_job_has_waited(log):
    waiting = Process(log).train(1, lambda _: 6, allocations_per_s=200).train(600, lambda _: 6, allocations_per_s=0)
    waiting.oom(36, holder("model", 6, "parameters", tensors=100)).fail(OOM_ERROR)

    found = why(log)

    assert (found.verdict, "at least 2 times smaller" in found.suggestions[0]) == ("too_big", True)


@pytest.mark.parametrize(("given", "cause"), [(Device("GPU-3", 0), "crowded"), (Device("GPU-0", 3), "gpu_not_given")])
def test_a_gpu_is_known_by_its_uuid_because_a_container_renumbers_it(log, given, cause):
    Process(log).train(10, lambda _: 4).oom(1, others_gib=19).fail(OOM_ERROR)

    assert explain(None, 1, gpus=[Gpu(given)], facts=facts_of(log)).cause == cause


def test_the_jobs_own_cap_is_not_blamed_on_neighbours(log):
    Process(log).train(1, lambda _: 7.5, allocations_per_s=100).oom(1, others_gib=12, limit_gib=8).fail(OOM_ERROR)

    found = why(log)

    assert (found.cause, "limit of 8.0 GiB" in found.suggestions[0]) == ("own_limit", True)


@pytest.mark.parametrize(
    ("after", "status", "verdict"),
    [
        (lambda job: job, 1, "spike"),
        (lambda job: job, 0, "not_memory"),
        (lambda job: job.fail(OOM_ERROR), 0, "spike"),  # as in `python train.py | tee log`
        (lambda job: job.fail(("RuntimeError", "training failed"), OOM_ERROR), 1, "spike"),
        (lambda job: job.fail(("KeyboardInterrupt", "")), 130, "spike"),
        (lambda job: job.fail(("KeyError", "labels")), 1, "not_memory"),
        (lambda job: job.train(5, lambda _: 8).fail(("KeyError", "labels"), OOM_ERROR), 1, "not_memory"),
        (lambda job: job.train(5, lambda _: 8), 143, "not_memory"),
        (lambda job: job.train(5, lambda _: 8), 1, "unknown"),
    ],
)
def test_an_oom_is_the_cause_unless_the_job_went_on(log, after, status, verdict):
    after(Process(log).train(10, lambda _: 8).oom(30))

    assert why(log, status).verdict == verdict


def test_the_rank_that_failed_first_is_named(log):
    Process(log, 1, rank=0).train(12, lambda _: 8).fail(("ValueError", "no gradients arrived"))
    Process(log, 2, rank=1, gpu="1").train(10, lambda _: 8).oom(30).fail(OOM_ERROR)
    Process(log, 3, at=13).fail(
        ("torch.distributed.elastic.multiprocessing.errors.ChildFailedError", "train.py FAILED")
    )

    found = why(log)

    assert (found.rank, found.allocator.pid) == (1, 2)
    assert found.summary.startswith("Out of memory on GPU 1 in rank 1 at train.py:2")


def test_a_later_attempt_replaces_an_earlier_one(log):
    Process(log, 1).train(10, lambda _: 8).oom(30).fail(OOM_ERROR)
    second = Process(log, 2, at=15).train(10, lambda _: 8)

    assert why(log, 0).cause == "finished"
    second.fail(("KeyError", "labels"))
    assert why(log).cause == "other_error"


def first_warning(log, seconds, allocated, reserved):
    """The time and the forecast, checked each second as `run` does."""
    for track in Process(log).run(seconds, allocated, reserved):
        if growth := track.growth_inside_cache(23 * GIB):
            return track.latest.at, growth
    return None


@pytest.mark.parametrize("life_s", [20, 120, 900])
def test_a_leak_inside_the_cache_is_announced_with_its_time_left(log, life_s):
    at, growth = first_warning(log, life_s, lambda at: 1 + 22 * at / life_s, lambda _: 23)

    assert at < life_s * 0.5
    assert growth.oom_in_s == pytest.approx(life_s - at, rel=0.15)


def test_a_large_buffer_that_was_freed_does_not_hide_a_later_leak(log):
    at, _ = first_warning(log, 25, lambda at: 20 if at < 5 else 1.1 * (at - 5), lambda _: 20)

    assert at < 16


@pytest.mark.parametrize(
    ("allocated", "reserved"),
    [
        (lambda at: min(18, at), None),  # loading, which the driver sees too
        (lambda at: 4 + 12 * (at * 7 % 1), lambda _: 17),
        (lambda at: 4 + (at % 20) / 5, lambda _: 17),  # predictions that are collected and freed
        (lambda at: 1.5 * (at if at < 8 else (at - 8) % 10), None),  # a KV cache, and then longer ones
    ],
)
def test_a_healthy_job_gets_no_warning(log, allocated, reserved):
    assert first_warning(log, 120, allocated, reserved) is None


@pytest.mark.parametrize(
    ("allocated", "words"),
    [(lambda _: 2, "because PyTorch's cache is filled and emptied"), (lambda at: 2 + 9 * (at % 4 < 2), "live tensors")],
)
def test_a_swing_is_explained_as_cache_or_as_live_tensors(log, allocated, words):
    Process(log).train(30, allocated, lambda at: 3 + 9 * (at % 4 < 2))

    assert words in list(describe_cache(facts_of(log).allocator))[1]
