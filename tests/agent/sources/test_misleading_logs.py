"""Columns that are not what they seem, joined logs, and logs with no readings."""

import re

import pytest

from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import GIB, MIB
from support.gpu_logs import HEADER, SAVED_LOGS, TOTAL, figures, log_of, read, rows, stamp

PLAIN = rows(HEADER, lambda n: f"0, {9000 + n} MiB, 24000 MiB")
REPORT = (SAVED_LOGS / "query-memory.txt").read_text()
PMON = (SAVED_LOGS / "pmon.txt").read_text()
TABLE = """Mon Mar  2 12:00:00 2026
+------------------------------------------------------------------+
| NVIDIA-SMI 550.00    Driver Version: 550.00   CUDA Version: 12.4 |
|   0  Some Card             On  | 00000000:01:00.0 Off |      N/A |
| 30%   40C    P2   90W / 300W |  {} | 97%  Default |
+------------------------------------------------------------------+
"""
WITH_TOTAL = {"total_bytes": TOTAL}


def dmon(columns, row, start_s=0):
    return f"#Time gpu {columns}\n#HH:MM:SS Idx % MB\n" + "".join(
        f" {stamp(start_s + 10 * n, '%H:%M:%S')} 0 {row}\n" for n in range(40)
    )


def in_turn(*logs):
    return "".join(
        line for lines in zip(*(log.splitlines(keepends=True) for log in logs), strict=True) for line in lines
    )


def later(header, row):
    return rows(header, row, start_s=400)


REFUSALS = {
    # Another figure in the place of the memory in use.
    "'utilization.memory [%]' is the share of time": (rows("timestamp, utilization.memory [%]", "45 %"), WITH_TOTAL),
    "'memory.reserved [MiB]' is what the driver keeps": (rows("timestamp, memory.reserved [MiB]", "300"), WITH_TOTAL),
    "'memory.used [%]' is a percentage": (rows("timestamp, index, memory.used [%]", "0, 45"), WITH_TOTAL),
    "adds the 'fb' column": (dmon("mem bar1", "45 200"), WITH_TOTAL),
    "'45 %', which is a percentage": (rows("", "45 %, 9000 MiB"), {"columns": "timestamp,memory.used,-"}),
    "up to 79 look like GiB or percentages": (rows("", lambda n: 40 + n), {"columns": "timestamp,memory.used"}),
    "says that it is 'bar1'": (dmon("fb bar1", "9000 200"), {"columns": "time,gpu,-,fb", **WITH_TOTAL}),
    "says that it is 'mem'": (dmon("sm mem", "90 45"), {"columns": "time,gpu,-,memory.used", **WITH_TOTAL}),
    "says that it is 'utilization.memory [%]'": (
        rows("timestamp, utilization.memory [%]", "45"),
        {"columns": "timestamp,memory.used", **WITH_TOTAL},
    ),
    "says that it is 'memory.free [MiB]'": (
        rows("timestamp, memory.free [MiB], memory.total [MiB]", "900, 24000"),
        {"columns": "timestamp,memory.used,memory.total"},
    ),
    "name the used memory": (rows("timestamp, memory.used, memory.used", "900, 23000"), WITH_TOTAL),
    # Sizes that do not fit together.
    "used and total exchanged": (rows(HEADER, "0, 24000 MiB, 9000 MiB"), {}),
    "uses 23.4 GiB of a total of 22.9 GiB": (rows(HEADER, "0, 24000 MiB, 23500 MiB"), {}),
    "memory.free taken for the total": (rows(HEADER, lambda n: f"0, {100 * n}, {24000 - 100 * n}"), {}),
    "23.4 GiB used and 14.6 GiB free cannot belong": (
        rows("", "24000, 9000, 15000"),
        {"columns": "timestamp,memory.used,memory.total,memory.free"},
    ),
    "cannot belong to a total of 80.0 GiB. Check --total": (
        rows("timestamp, memory.used, memory.free", "9000, 15000"),
        {"total_bytes": 80 * GIB},
    ),
    "29.3 GiB free cannot belong": (rows("timestamp, memory.free", "30000"), WITH_TOTAL),
    "pass --total": (rows(HEADER, lambda n: f"0, {'[N/A]' if n < 5 else 9000}, [N/A]"), {}),
    # Other units.
    "up to 11.5 look like GiB": (rows("timestamp, memory.used", "11.5"), WITH_TOTAL),
    "a total of 24 MiB, which no GPU has": (rows("timestamp, memory.used, memory.total", "11, 24"), {}),
    "a total of 23.4 TiB, which no GPU has": (rows("timestamp, memory.used, memory.total", "9216000, 24576000"), {}),
    "more than any GPU has. Give each size's unit": (rows("timestamp, memory.used", 9 * GIB), WITH_TOTAL),
    # An index that is none.
    "as with row numbers": (rows(HEADER, lambda n: f"{n}, 9000, 24000"), {}),
    "values such as 99": (rows(HEADER, lambda n: f"{97 + n % 3}, 9000, 24000"), {}),
    "moves among 7 values": (rows(HEADER, lambda n: f"{n * n % 13 * (n % 4 > 0)}, 9000, 24000"), {}),
    "'87 %' names no GPU": (rows("timestamp, gpu, memory.used", "87 %, 9000"), WITH_TOTAL),
    # Two hosts.
    "go back in line 43": (PLAIN + rows(HEADER, "0, 20000 MiB, 24000 MiB", start_s=3), {}),
    "different readings at the same moment": (in_turn(PLAIN, rows(HEADER, "0, 20000 MiB, 24000 MiB")), {}),
    "changes from 23.4 GiB to 80.0 GiB": (PLAIN + later(HEADER, "0, 70000 MiB, 81920 MiB"), {}),
    "changes from 'Card A' to 'Card B'": (
        rows("timestamp, name, memory.used", "Card A, 900") + later("", "Card B, 900"),
        WITH_TOTAL,
    ),
    "changes from 'GPU-1a' to 'GPU-2b'": (
        rows("timestamp, index, uuid, memory.used", "0, GPU-1a, 900") + later("", "0, GPU-2b, 900"),
        WITH_TOTAL,
    ),
    "changes from 'node1' to 'node2'": (
        rows("timestamp, host, memory.used", "node1, 900") + later("", "node2, 900"),
        WITH_TOTAL,
    ),
    "no dates, and they go back": (dmon("sm fb", "9 900", 7200) + dmon("sm fb", "9 9000"), WITH_TOTAL),
    # Two forms.
    "from line 42 rows of GPUs by index from dmon": (PLAIN + dmon("sm fb", "9 900"), {}),
    "rows of processes on GPUs by index from pmon": (dmon("sm fb", "9 900") + PMON, {"total_bytes": 24 * GIB}),
    "rows of GPUs with no index": (PLAIN + later("timestamp, memory.used, memory.total", "900, 24000"), {}),
    "the table of plain `nvidia-smi`, and from line 7": (TABLE.format("1MiB / 24000MiB") + PLAIN, {}),
    "from line 7 rows of `--query-gpu`": (TABLE.format("1MiB / 24000MiB") + rows("", "0, 900 MiB, 24000 MiB"), {}),
    "from line 604 the table": (rows(HEADER, "0, 900, 24000", 600) + TABLE.format("1MiB / 24000MiB"), {}),
    "the report of `nvidia-smi -q`, and from line": (REPORT + PLAIN, {}),
    "header changes in line 42": (
        PLAIN + later("timestamp, index, memory.total, memory.used", "0, 24000, 23000"),
        {"columns": "timestamp,index,memory.used,memory.total"},
    ),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_misleading_log_is_refused_with_its_cause(cause):
    text, options = REFUSALS[cause]

    with pytest.raises(GpuroomError, match=re.escape(cause)):
        read(text, **options)


READABLE = {
    "a unit in --columns": (rows("", "8.7890625"), {"columns": "timestamp,memory.used[GiB]", **WITH_TOTAL}),
    "bytes": (rows("timestamp, memory.used [B]", 9000 * MIB), WITH_TOTAL),
    "the header's unit beside --columns": (
        rows("time, step, memory.used [GiB]", "7, 8.7890625"),
        {"columns": "timestamp,-,memory.used", **WITH_TOTAL},
    ),
    "a header mended by --columns": (
        rows(HEADER, "0, 24000, 9000"),
        {"columns": "timestamp,index,memory.total,memory.used"},
    ),
    "a row number left out by --columns": (
        rows(HEADER, lambda n: f"{n}, 9000, 24000"),
        {"columns": "timestamp,-,memory.used,memory.total"},
    ),
    "PyTorch's reserved memory": (
        rows("time, memory_reserved", "9000"),
        {"columns": "time,memory.used", **WITH_TOTAL},
    ),
    "free memory alone": (rows("timestamp, memory.free [MiB]", "15000"), WITH_TOTAL),
    "fb beside mem and bar1": (dmon("mem bar1 fb", "45 20000 9000"), WITH_TOTAL),
    "a comment": (dmon("sm fb", "9 9000").replace(" 09:01:00", "# now on gpu 0 alone\n 09:01:00"), WITH_TOTAL),
    "a percentage beside the amount": (rows("timestamp, memory.used [%], memory.used [MiB]", "37, 9000"), WITH_TOTAL),
    "a name that is unknown once": (
        rows("timestamp, name, memory.used", lambda n: f"{'[Unknown Error]' if n == 9 else 'Card'}, 9000"),
        WITH_TOTAL,
    ),
    "a job's output that resembles a header": (
        rows(HEADER, "0, 500, 24000", 20) + "power.draw is capped\n" + rows("", "0, 9000, 24000", 20, 200),
        {},
    ),
    "pairs of samples": (log_of((300 * (n // 2) + n % 2, 9000 - n % 2 * 5000) for n in range(40)), {}),
    "two runs in the wrong order": (rows(HEADER, "0, 9000, 24000", 20, 200) + rows(HEADER, "0, 5, 24000", 20), {}),
    "other columns from the middle on": (
        rows(HEADER, "0, 500, 24000", 20)
        + rows("timestamp, memory.total, index, memory.used", "24000, 0, 9000", 20, 200),
        {},
    ),
    "no memory from the middle on": (
        rows(HEADER, "0, 9000, 24000") + later("timestamp, index, clocks.sm [MHz], clocks.mem [MHz]", "0, 9500, 24000"),
        {},
    ),
    "readings only after the first thousand lines": (
        rows("timestamp, memory.used", lambda n: "[N/A]" if n < 1500 else 9000, 1540),
        WITH_TOTAL,
    ),
}


@pytest.mark.parametrize("case", READABLE)
def test_a_log_that_only_looks_misleading_is_read(case):
    text, options = READABLE[case]

    assert figures(read(text, **options)) == [(0, 40, 9000)]


def test_hosts_that_the_log_names_are_kept_apart():
    header = "timestamp, hostname, index, memory.used, memory.total"

    analysis = read(rows(header, "a, 0, 900, 24000") + rows(header, "b, 0, 23000, 24000"))

    assert figures(analysis) == [("a/0", 40, 900), ("b/0", 40, 23_000)]
    assert analysis.gpus[1].alerts[0].summary.startswith("GPU b/0 is 96% full")


def test_a_gpu_with_no_reading_keeps_its_place_among_rows_that_name_no_gpu():
    analysis = read("memory.used [MiB]\n" + "900\n[N/A]\n23000\n" * 10, interval_s=1, gpu_count=3, **WITH_TOTAL)

    assert figures(analysis) == [(0, 10, 900), (2, 10, 23_000)] and "no memory reading for GPU 1" in analysis.notes[0]


def test_rows_before_the_header_are_counted_as_skipped():
    analysis = read("My title\n" + rows("", "0, 23000 MiB, 24000 MiB", 5, -50) + PLAIN)

    assert analysis.notes == ["Skipped 5 lines, first line 2: it comes before the header."]
    assert read(" 08:59:50 0 9 900\n" + dmon("sm fb", "9 900"), **WITH_TOTAL).skipped_lines == 1


ALL_UNKNOWN = {
    "the saved log": ((SAVED_LOGS / "all-unknown.csv").read_text(), "[N/A]"),
    "no times or total": ("index, memory.used [MiB]\n" + "0, [Not Supported]\n" * 9, "[Not Supported]"),
    "a long log": (rows("timestamp, memory.used", "ERR!", 3000), "ERR!"),
    "a known total": (rows(HEADER, "0, [Insufficient Permissions], 24000 MiB"), "[Insufficient Permissions]"),
    "no header": (rows("", "0, [N/A], [N/A], 45 %"), "[N/A]"),
    "dmon": ("# gpu sm fb\n# Idx % MB\n" + "0 9 -\n" * 9, "-"),
    "pmon": (re.sub(" (180|11500|12400) ", " - ", PMON), "-"),
    "compute apps": ("pid, used_gpu_memory [MiB]\n" + "4242, [N/A]\n" * 9, "[N/A]"),
    "a table": (TABLE.format("Not Supported") * 3, "Not Supported"),
    "a table with no date": (TABLE.format("N/A / N/A").partition("\n")[2], "N/A / N/A"),
    "a report": (re.sub(r"\d+ MiB", "N/A", REPORT), "N/A"),
}


@pytest.mark.parametrize("case", ALL_UNKNOWN)
def test_a_log_with_only_unknown_readings_says_so_and_asks_for_no_flag(case):
    text, cell = ALL_UNKNOWN[case]

    with pytest.raises(GpuroomError, match=re.escape(f"every one is '{cell}'")) as refusal:
        read(text)

    assert not re.search("--(total|interval|columns|gpus)", str(refusal.value))
