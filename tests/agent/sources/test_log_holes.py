"""Holes in a log, and the sessions between them."""

import io
import random
from itertools import accumulate

import pytest

from gpuroom.terminal.analysis_view import print_analysis
from gpuroom_agent.analysis.sessions import MAX_SESSIONS
from gpuroom_core.tracking.envelope import LIFE_POINTS
from gpuroom_core.units import DAY_S, HOUR_S, MIB
from support.gpu_logs import HEADER, TOTAL, log_of, read, read_saved, rows


def holes(gpu):
    return [(hole.from_seconds, hole.to_seconds) for hole in gpu.holes]


def at_pauses(pauses_s):
    (gpu,) = read(log_of((at, 5000) for at in accumulate(pauses_s, initial=0))).gpus
    return gpu


def printed(analysis, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    print_analysis(analysis, text := io.StringIO())
    lines = text.getvalue().splitlines()
    assert max(map(len, lines)) <= 80
    floor = next(lines[number - 1] for number, line in enumerate(lines) if "└" in line)
    return " ".join(text.getvalue().split()), floor.partition("│")[2].split()


def test_two_sessions_are_two_jobs_with_a_named_and_blank_hole(monkeypatch):
    analysis = read_saved("two-sessions.csv")

    (gpu,) = analysis.gpus
    assert (holes(gpu), gpu.shape, gpu.alerts) == ([(110, 7200)], "sequence", [])
    assert [(s.from_seconds, s.to_seconds, s.samples, s.peak_bytes // MIB, s.shape) for s in gpu.sessions] == [
        (0, 110, 12, 6000, "warmup"),
        (7200, 7310, 12, 6000, "warmup"),
    ]
    text, drawn = printed(analysis, monkeypatch)
    assert "A hole of 2.0 h" in text and "Session 2: 12 samples over 2 min" in text
    assert len(drawn) == 2 and drawn[0] == drawn[1]


@pytest.mark.parametrize(("every_s", "hole_s"), [(1, 20), (1, 90), (10, 60), (60, 300), (5, HOUR_S), (5, 400 * DAY_S)])
def test_holes_of_any_length_are_found(every_s, hole_s, monkeypatch):
    times = list(accumulate(([every_s] * 30 + [hole_s]) * 3 + [every_s] * 30, initial=0))
    analysis = read(log_of((at, 5000) for at in times))

    (gpu,) = analysis.gpus
    assert holes(gpu) == [(times[end], times[end + 1]) for end in (30, 61, 92)]
    assert (gpu.shape, len(printed(analysis, monkeypatch)[1])) == ("flat", 4)


@pytest.mark.parametrize(
    ("pauses_s", "expected"),
    [
        ([HOUR_S] + [10] * 20, [(0, 3600)]),
        ([10] * 20 + [HOUR_S], [(200, 3800)]),
        ([10] * 20 + [HOUR_S, HOUR_S] + [10] * 20, [(200, 3800), (3800, 7400)]),
        ([1] * 20 + [HOUR_S] + [60] * 20, [(20, 3620)]),
    ],
)
def test_a_hole_is_found_at_either_end_and_beside_another(pauses_s, expected):
    assert holes(at_pauses(pauses_s)) == expected


NO_HOLES = {
    "two samples": [HOUR_S],
    "a slow pace": [HOUR_S] * 30,
    "a slower pace from the middle on": [1] * 50 + [120] * 8,
    "a faster pace from the middle on": [120] * 20 + [1] * 50,
    "an uneven pace": random.Random(1).choices(range(20, 90), k=300),
    "pairs of samples": [1, 300] * 30,
    "two missing samples": [60] * 20 + [180] + [60] * 20,
    "a stall in a long session": [5] * 400 + [40] + [5] * 20,
}


@pytest.mark.parametrize("pace", NO_HOLES)
def test_a_slow_or_uneven_pace_is_no_hole(pace):
    gpu = at_pauses(NO_HOLES[pace])

    assert (gpu.holes, [session.samples for session in gpu.sessions]) == ([], [len(NO_HOLES[pace]) + 1])


def test_readings_that_are_unknown_for_a_while_are_a_hole_of_that_gpu_alone():
    text = rows(HEADER, lambda n: f"0, {'[N/A]' if 10 <= n < 30 else 5000}, 24000") + rows("", "1, 5000, 24000")

    assert [holes(gpu) for gpu in read(text).gpus] == [[(90, 300)], []]


def test_unknown_readings_take_their_time_in_a_log_with_no_times():
    text = "memory.used [MiB]\n" + "5000\n" * 10 + "[N/A]\n" * 20 + "5000\n" * 10

    assert holes(read(text, interval_s=10, total_bytes=TOTAL).gpus[0]) == [(90, 300)]


def test_level_sessions_that_are_each_higher_are_no_leak():
    steps = [(600 * step + at, 4000 + 1000 * step) for step in range(16) for at in range(0, 500, 10)]

    (gpu,) = read(log_of(steps)).gpus

    assert (gpu.alerts, gpu.shape, {session.shape for session in gpu.sessions}) == ([], None, {"flat"})


def test_each_session_has_the_alerts_that_it_would_have_alone():
    leak = [(5 * n, 9000 + 120 * n) for n in range(120)]
    (alone,) = read(log_of(leak)).gpus

    (gpu,) = read(log_of(leak + [(at + 720, mib) for at, mib in leak])).gpus

    expected = [(alert.at_seconds + shift, alert.summary) for shift in (0, 720) for alert in alone.alerts]
    assert expected and [(alert.at_seconds, alert.summary) for alert in gpu.alerts] == expected
    assert (gpu.eased, gpu.shape) == ([], "climb")


def test_long_sessions_share_the_curve_and_keep_their_peaks():
    readings = [(DAY_S * day + n, 9000 + day if n == 333 else 5000 + n % 7) for day in range(5) for n in range(900)]

    (gpu,) = read(log_of(readings)).gpus

    assert len(gpu.curve) <= LIFE_POINTS and {high // MIB for _, _, high in gpu.curve} >= set(range(9000, 9005))


def test_many_sessions_are_drawn_on_the_true_time_scale(monkeypatch):
    analysis = read(log_of((HOUR_S * hour + 10 * n, 5000) for hour in range(14) for n in range(20)))

    text, drawn = printed(analysis, monkeypatch)
    assert len(drawn) == 14 and "with 13 holes" in text and "and 7 more" in text


def test_only_the_first_sessions_are_listed():
    analysis = read(log_of((600 * session + n, 5000) for session in range(MAX_SESSIONS + 5) for n in range(8)))

    assert len(analysis.gpus[0].sessions) == MAX_SESSIONS
    assert analysis.notes == ["Only the first 1,000 of GPU 0's 1,005 sessions are listed."]
