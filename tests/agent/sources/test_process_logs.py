"""Logs with a row for each process: pmon, and the CSV of `--query-compute-apps`."""

import pytest

from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import GIB, MIB
from support.gpu_logs import HEADER, TOTAL, figures, read, read_saved, rows, stamp

COLUMN_SETS = {
    "-s m, old": "gpu pid type fb command",
    "-s m, new": "gpu pid type fb ccpm command",
    "-s um, old": "gpu pid type sm mem enc dec fb command",
    "-s mu, old": "gpu pid type fb sm mem enc dec command",
    "-s um, new": "gpu pid type sm mem enc dec jpg ofa fb ccpm command",
}
TIMES = {"-o DT": ("Date Time ", "%Y%m%d %H:%M:%S "), "-o T": ("Time ", "%H:%M:%S "), "no times": ("", "")}
APPS = "timestamp, gpu_uuid, pid, process_name, used_gpu_memory [MiB]"


def pmon(moments, columns=COLUMN_SETS["-s um, new"], times="-o DT"):
    """Each moment is a list of GPU, PID and MiB. The header is repeated, as pmon does."""
    heading, form = TIMES[times]
    lines = []
    for number, moment in enumerate(moments):
        lines += [f"# {heading}{columns}", "# Idx # C/G % % MB name"] * (number % 7 == 0)
        for gpu, pid, mib in moment:
            known = {"gpu": gpu, "pid": pid, "type": "C", "mem": 77, "fb": mib, "command": "python train.py"}
            cells = [known.get(name, "-") if pid != "-" or name == "gpu" else "-" for name in columns.split()]
            lines.append(f" {stamp(10 * number, form)}" + "   ".join(map(str, cells)))
    return "\n".join(lines) + "\n"


def apps(moments, header=APPS, row="{time}, GPU-{gpu}a, {pid}, /usr/bin/python, {mib} MiB"):
    return f"{header}\n" + "".join(
        row.format(time=stamp(10 * number + place / 500), gpu=gpu, pid=pid, mib=mib) + "\n"
        for number, moment in enumerate(moments)
        for place, (gpu, pid, mib) in enumerate(moment)
    )


def test_the_processes_of_each_moment_add_up():
    (gpu,) = read_saved("pmon.txt", total_bytes=24 * GIB).gpus

    assert (gpu.samples, gpu.peak_bytes) == (40, 24_080 * MIB)
    assert gpu.alerts[0].kind == "near_oom" and "python (PID 5002" in gpu.alerts[0].summary


@pytest.mark.parametrize("times", TIMES)
@pytest.mark.parametrize("columns", COLUMN_SETS)
def test_every_form_of_pmon_gives_the_same_sums(columns, times):
    moments = [[(0, 11, 5000), (0, 12, 100 * n), (1, 11, 300), (2, "-", "-")] for n in range(20)]
    moments += [[(0, "-", "-"), (1, 13, 900), (2, "-", "-")]] * 5
    interval = {"interval_s": 10} if times == "no times" else {}

    analysis = read(pmon(moments, COLUMN_SETS[columns], times), total_bytes=TOTAL, **interval)

    assert figures(analysis) == [(0, 25, 6900), (1, 25, 900), (2, 25, 0)]
    assert (analysis.skipped_lines, analysis.gpus[0].to_seconds, analysis.gpus[0].curve[-1]) == (0, 240, (0, 0, 0))


def test_without_times_a_job_that_follows_another_is_not_added_to_it():
    text = pmon([[(0, 11, 15_000)]] * 5 + [[(0, 12, 8000)]] * 5, times="no times")

    analysis = read(text, total_bytes=TOTAL, interval_s=1)

    assert figures(analysis) == [(0, 10, 15_000)] and "-o DT" in analysis.notes[1]


def test_a_moment_in_which_the_second_changes_stays_whole():
    lines = pmon([[(0, 11, 5000), (0, 12, 7000)]] * 5).splitlines(keepends=True)
    lines[7] = lines[7].replace("09:00:20", "09:00:21")

    (gpu,) = read("".join(lines), total_bytes=TOTAL).gpus

    assert (gpu.samples, {low for _, low, _ in gpu.curve}) == (5, {12_000 * MIB})


@pytest.mark.parametrize("damage", ["-", "70#0"])
def test_a_moment_with_a_process_of_unknown_size_has_no_sum(damage):
    moments = [[(0, 11, 5000), (0, 12, damage if n == 3 else 7000), (0, 13, 10)] for n in range(6)]

    analysis = read(pmon(moments), total_bytes=TOTAL)

    (gpu,) = analysis.gpus
    assert (gpu.samples, analysis.skipped_lines, {low for _, low, _ in gpu.curve}) == (5, 1, {12_010 * MIB})


def test_a_cut_off_last_moment_is_left_out():
    (gpu,) = read(pmon([[(0, 11, 5000), (0, 12, 7000)]] * 5)[:-30], total_bytes=TOTAL).gpus

    assert (gpu.samples, gpu.curve[-1][1]) == (4, 12_000 * MIB)


TWO_GPUS = [[(0, 11, 9000), (0, 12, 14_000), (1, 13, 500)]] * 10


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (apps(TWO_GPUS), {}),
        (apps(TWO_GPUS).replace("/usr/bin/python", "chrome --features=A,B"), {}),
        (apps(TWO_GPUS).replace("used_gpu_memory", "used_memory").replace(" MiB\n", "\n"), {}),
        (apps(TWO_GPUS, header=""), {"columns": "timestamp,gpu_uuid,pid,name,used_memory"}),
        (apps(TWO_GPUS), {"interval_s": 10}),
    ],
)
def test_compute_apps_add_up_for_each_gpu(text, options):
    analysis = read(text, total_bytes=TOTAL, **options)

    assert figures(analysis) == [("GPU-0a", 10, 23_000), ("GPU-1a", 10, 500)]
    assert analysis.gpus[0].alerts[0].summary.startswith("GPU GPU-0a is 96% full")


NO_GPU = {"header": "timestamp, pid, used_gpu_memory [MiB]", "row": "{time}, {pid}, {mib} MiB"}


def test_processes_with_no_gpu_add_up_only_if_the_user_says_that_there_is_one():
    with pytest.raises(GpuroomError, match=r"--gpus 1.*gpu_uuid"):
        read(apps(TWO_GPUS, **NO_GPU), total_bytes=TOTAL)

    assert figures(read(apps(TWO_GPUS, **NO_GPU), total_bytes=TOTAL, gpu_count=1)) == [(0, 10, 23_500)]
    assert figures(read(apps([[(0, 11, 700)]] * 3, **NO_GPU), total_bytes=TOTAL)) == [(0, 3, 700)]


def test_a_gpus_own_figure_beside_a_pid_is_not_added_up():
    text = apps(
        [[(0, 11, 9000), (0, 12, 9000)]] * 5, "timestamp, index, pid, memory.used", "{time}, {gpu}, {pid}, {mib}"
    )

    assert read(text, total_bytes=TOTAL).gpus[0].peak_bytes == 9000 * MIB


def test_a_loop_that_prints_processes_and_gpus_in_turn_gives_the_gpus_figures():
    text = "".join(apps(TWO_GPUS[:1]) + rows(HEADER, "0, 23400 MiB, 24000 MiB", 1, 10 * n) for n in range(6))

    analysis = read(text)

    assert figures(analysis) == [(0, 6, 23_400)] and "take turns" in analysis.notes[0]


REFUSALS = {
    "pmon -s um": (pmon(TWO_GPUS, "gpu pid type sm mem enc dec command"), {}),
    "without times nothing says": (apps(TWO_GPUS, "pid, used_memory", "{pid}, {mib}"), {"interval_s": 1}),
    "without a pid column": (apps(TWO_GPUS, "timestamp, used_gpu_memory [MiB]", "{time}, {mib} MiB"), {}),
    "of one process": (apps(TWO_GPUS), {"columns": "timestamp,uuid,-,-,memory.used"}),
    "pid with used_memory": (apps(TWO_GPUS, header=""), {"columns": "timestamp,uuid,-,-,memory.used"}),
    "sort it by time": (apps([[(0, 11, 9000)]] * 9) + apps([[(0, 12, 9000)]] * 9), {}),
    "some process is unknown": (pmon([[(0, 11, 9000), (0, 12, "-")]] * 9), {}),
    "no rows with memory readings": (apps([]), {"total_bytes": None}),
    "no memory.used column. Record": (apps(TWO_GPUS).replace("used_gpu_memory", "max_memory_usage"), {}),
    "uses 22.5 GiB of a total of 16.0 GiB": (pmon(TWO_GPUS), {"total_bytes": 16 * GIB}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_processes_that_cannot_be_added_up_are_refused(cause):
    text, options = REFUSALS[cause]

    with pytest.raises(GpuroomError, match=cause):
        read(text, **{"total_bytes": TOTAL} | options)
