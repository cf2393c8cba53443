import msgspec
import pytest

from gpuroom_core.tracking.envelope import LIFE_POINTS
from gpuroom_core.tracking.tracker import Tracker
from gpuroom_core.units import HOUR_S, MIB, MINUTE_S
from gpuroom_core.wire.report import Ending
from support.timeline import EPOCH, Job, Timeline


def spiking(level_mib, peak_mib, from_s, for_s):
    return lambda age_s: peak_mib if from_s <= age_s < from_s + for_s else level_mib


def test_a_short_spike_is_the_gpus_peak_for_a_minute_and_the_jobs_for_life():
    timeline = Timeline(Job(spiking(4_000, 11_000, 20.35, 0.3))).run(30, 0.1, list_every=10)
    assert timeline.gpus[0].peak_bytes == 11_001 * MIB

    timeline.run(100)

    assert timeline.gpus[0].peak_bytes == 4_001 * MIB
    assert timeline.process().peak_bytes == timeline.process().expected_peak_bytes == 11_000 * MIB


def test_a_start_up_peak_expires_after_half_an_hour():
    timeline = Timeline(Job(spiking(4_000, 11_000, 20, 30)))
    assert timeline.run(30 * MINUTE_S, 10).process().expected_peak_bytes == 11_000 * MIB

    process = timeline.run(36 * MINUTE_S, 10).process()

    assert (process.expected_peak_bytes, process.peak_bytes) == (4_000 * MIB, 11_000 * MIB)


def test_a_later_peak_never_expires():
    timeline = Timeline(Job(spiking(4_000, 11_000, 600, 30))).run(3 * HOUR_S, 30)

    assert timeline.process().expected_peak_bytes == 11_000 * MIB


def test_a_spike_between_two_lists_is_divided_among_the_running_processes():
    jobs = Job(spiking(6_000, 14_000, 20.35, 0.3)), Job(lambda _: 2_000, pid=200), Job(lambda _: 500, 25, pid=300)

    timeline = Timeline(*jobs).run(35, 0.1, list_every=10)

    assert [timeline.process(pid).peak_bytes // MIB for pid in (100, 200, 300)] == [12_000, 4_000, 500]


def test_a_spike_is_charged_to_the_job_that_died_in_it():
    dying = Job(spiking(6_000, 20_000, 20.35, 1), end_s=20.7)

    timeline = Timeline(dying, Job(lambda _: 2_000, pid=200)).run(30, 0.1, list_every=10)

    assert timeline.endings[0].process.peak_bytes == 20_000 * MIB
    assert timeline.process(200).peak_bytes == 2_000 * MIB


def test_without_a_list_the_gpus_recent_peak_counts_as_unlisted():
    gpu = Timeline(Job(spiking(4_000, 11_000, 60, 10)), lists=False).run(600).gpus[0]

    assert gpu.processes is None
    assert (gpu.unlisted_bytes, gpu.unlisted_peak_bytes) == (4_001 * MIB, 11_001 * MIB)


def test_the_recording_has_the_whole_run_the_last_minute_and_the_neighbours():
    dying = Job(spiking(6_000, 15_000, HOUR_S - 0.55, 1), end_s=HOUR_S - 0.15)
    timeline = Timeline(dying, Job(lambda _: 3_000, start_s=HOUR_S - 30, pid=200, user="tuner"))

    (ending,) = timeline.run(HOUR_S - 70).run(HOUR_S + 1, 0.1, list_every=10).endings

    recording = ending.recording
    assert ending.ended_at == EPOCH + HOUR_S
    assert len(recording.life) <= LIFE_POINTS and recording.life[0][0] == HOUR_S
    burst = [ago_s for ago_s, _, high in recording.gpu_last_minute if high == 18_001 * MIB]
    assert burst == pytest.approx([0.5, 0.2])
    (other,) = recording.neighbours
    assert (other.identity.user, other.age_s, other.before_bytes, other.peak_bytes) == ("tuner", 30, 0, 3_000 * MIB)
    assert msgspec.json.decode(msgspec.json.encode(ending), type=Ending) == ending


def test_a_saved_tracker_describes_the_same_gpus():
    timeline = Timeline(Job(lambda age_s: 4_000 + 5 * age_s)).run(1_200)

    restored = msgspec.msgpack.decode(msgspec.msgpack.encode(timeline.tracker), type=Tracker)

    assert timeline.process().growth is not None
    assert restored.describe(EPOCH + 1_200) == timeline.gpus
