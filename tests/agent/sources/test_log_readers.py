import random
from datetime import datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuroom_agent.sources.logs.sample import MAX_LINE_CHARS
from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import MIB
from gpuroom_core.wire.report import MAX_GPUS
from support.gpu_logs import HEADER, SAVED_LOGS, TOTAL, read

START = datetime(2026, 3, 20, 23, 52, 0)
ROW = "{time}, {gpu}, {used} MiB, 24000 MiB"
TABLE = """{time}
+------------------------------------------------------------------+
| NVIDIA-SMI 550.00    Driver Version: 550.00   CUDA Version: 12.4 |
|==================================================================|
|   0  Some Card 24GB        On  | 00000000:01:00.0 Off |      N/A |
| 30%   40C    P2   90W / 300W |  {used}MiB / 24000MiB | 97%  Default |
+------------------------------------------------------------------+
| Processes:                                                       |
|==================================================================|
|    0   N/A  N/A      4242      C   /usr/bin/python    {used}MiB |
+------------------------------------------------------------------+
"""


def log(header=HEADER, row=ROW, stamp="%Y/%m/%d %H:%M:%S.000", start=START, samples=120):
    """GPU 0 leaks, across midnight; GPU 1 is level."""
    lines = [header] if header else []
    for sample in range(samples):
        time = (start + timedelta(seconds=5 * sample)).strftime(stamp)
        for gpu, used in enumerate((9_000 + 120 * sample, 1_500)):
            lines.append(row.format(time=time, gpu=gpu, used=used, free=24_000 - used, gib=used / 1024))
    return "\n".join(lines) + "\n"


def tables(samples=120):
    times = [(START + timedelta(seconds=5 * sample)).ctime() for sample in range(samples)]
    return "".join(TABLE.format(time=time, used=9_000 + 120 * sample) for sample, time in enumerate(times))


def reordered(order):
    header, *rows = log().splitlines(keepends=True)
    return header + "".join(order(rows))


def test_a_plain_log_gives_its_figures_and_alerts():
    leaking, level = read(log()).gpus

    assert (leaking.samples, leaking.peak_bytes, leaking.total_bytes) == (120, 23_280 * MIB, TOTAL)
    assert (leaking.shape, level.shape, level.alerts) == ("climb", "flat", [])
    first = leaking.alerts[0]
    assert first.kind == "leak" and first.oom_in_seconds == pytest.approx(625 - first.at_seconds, rel=0.05)


FORMS = {
    "no units": (log(row="{time}, {gpu}, {used}, 24000"), {}),
    "no header": (log(header=""), {"columns": "timestamp,index,memory.used,memory.total"}),
    "no total": (log("timestamp, index, memory.used [MiB]", "{time}, {gpu}, {used} MiB"), {"total_bytes": TOTAL}),
    "no times": (log("index, memory.used, memory.total", "{gpu}, {used}, 24000"), {"interval_s": 5}),
    "no index": (log("timestamp, memory.used, memory.total", "{time}, {used}, 24000"), {}),
    "neither": (log("memory.used, memory.total", "{used}, 24000"), {"interval_s": 5, "gpu_count": 2}),
    "used and free": (log("timestamp, index, memory.used, memory.free", "{time}, {gpu}, {used}, {free}"), {}),
    "free and total": (log("memory.free, memory.total, timestamp, index", "{free}, 24000, {time}, {gpu}"), {}),
    "GiB": (log("timestamp,index,memory.used [GiB],memory.total [MiB]", "{time},{gpu},{gib},24000"), {}),
    "a header for each sweep": (
        log().replace(", 1, 1500 MiB, 24000 MiB\n", f", 1, 1500 MiB, 24000 MiB\n{HEADER}\n"),
        {},
    ),
    "neither, and empty rows": (
        log("memory.used, memory.total", "{used}, 24000").replace("\n", "\n,\n"),
        {"interval_s": 5, "gpu_count": 2},
    ),
    "semicolons": (log().replace(", ", ";"), {}),
    "tabs and capitals": (log().replace(", ", "\t").upper(), {}),
    "quotes and thousands": (log(row='"{time}","{gpu}","{used:,}","24,000"'), {}),
    "title and empty rows": ("GPU memory, run 7\n\n" + log().replace("\n", "\r\n,,,\r\n"), {}),
    "no last line end": (log("timestamp,index,memory.total,memory.used", "{time},{gpu},24000,{used}").rstrip(), {}),
    "a script's own columns": (log(row="bert," + ROW), {}),
    "ISO times": (log(stamp="%Y-%m-%dT%H:%M:%S+02:00"), {}),
    "day first": (log(stamp="%d.%m.%Y %H:%M:%S"), {}),
    "month first": (log(stamp="%m/%d/%y %I:%M:%S %p"), {}),
    "month by name": (log(stamp="%d %b %Y %H:%M:%S"), {}),
    "either first": (log(stamp="%d/%m/%Y %H:%M:%S", start=START.replace(day=2)), {"date_order": "dmy"}),
    "either first, one day": (log(stamp="%d/%m/%Y %H:%M:%S", start=START.replace(day=2, hour=9)), {}),
    "end of summer time": (log(start=START.replace(hour=2)).replace(" 03:", " 02:"), {}),
    "reversed": (reordered(reversed), {}),
    "shuffled": (reordered(lambda rows: random.Random(1).sample(rows, len(rows))), {}),
    "dmon": (log("# gpu sm fb\n# Idx % MB", "  {gpu}  9  {used}"), {"interval_s": 5, "total_bytes": TOTAL}),
    "dmon -o T": (log("#Time gpu fb", " {time} {gpu} {used}", "%H:%M:%S"), {"total_bytes": TOTAL}),
    "dmon -o DT": (log("#Date Time gpu fb", " {time} {gpu} {used}", "%Y%m%d   %H:%M:%S"), {"total_bytes": TOTAL}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_gives_the_same_result(form):
    text, options = FORMS[form]

    assert read(text, **options).gpus == read(log()).gpus


REFUSALS = {
    "--columns": (log(header=""), {}),
    "--total": (FORMS["no total"][0], {}),
    "--interval.*--total": (FORMS["dmon"][0], {}),
    "--date-order": (FORMS["either first"][0], {}),
    "--gpus": ("timestamp, memory.used, memory.total\n" + "".join(f"10:00:0{n // 5}, 1, 9\n" for n in range(50)), {}),
    "no seconds": (log(stamp="%d.%m.%Y %H:%M"), {}),
    "lost its date and hour": (log(stamp="%M:%S.0"), {}),
    "thousands or decimals": (log(row="{time}, {gpu}, {used}, 24.000"), {}),
    "dmon -s um": (log("# gpu sm mem", " {gpu} 9 9"), {}),
    "--encoding utf-16": (log().encode("utf-16").decode(errors="replace"), {}),
    "of a total of 1.0 GiB": (log(), {"total_bytes": 1024 * MIB}),
    "does not fit": (log(header=""), {"columns": "memory.used,memory.total"}),
    "no memory reading": (log(row="{time}, {gpu}, [N/A], [N/A]"), {}),
    "no readings": ("", {}),
    f"more than {MAX_GPUS} GPUs": (HEADER + "".join(f"\n10:00:00, {gpu}, 1, 9" for gpu in range(MAX_GPUS + 1)), {}),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_an_unusable_log_gives_an_error_that_names_the_cause_or_the_flag(cause):
    text, options = REFUSALS[cause]

    with pytest.raises(GpuroomError, match=cause):
        read(text, **options)


@pytest.mark.parametrize("cut", range(2, 40))
def test_a_cut_off_last_line_is_left_out(cut):
    analysis = read(log("timestamp, index, memory.total, memory.used", "{time}, {gpu}, 24000 MiB, {used} MiB")[:-cut])

    assert [gpu.samples for gpu in analysis.gpus] == [120, 119]
    assert "cut off" in analysis.notes[0]


def test_an_overlong_line_and_a_missing_reading_are_skipped_and_counted():
    text = log().replace("9120 MiB", "x" * 3 * MAX_LINE_CHARS).replace("9240 MiB", "[Unknown Error]")

    analysis = read(text)

    assert (analysis.gpus[0].samples, analysis.skipped_lines) == (118, 2)


def test_a_sweep_that_lacks_a_row_does_not_shift_the_gpus_after_it():
    text = FORMS["no index"][0].replace("2026/03/20 23:52:10.000, 9240, 24000\n", "")

    assert [(gpu.samples, gpu.peak_bytes // MIB) for gpu in read(text).gpus] == [(119, 23_280), (119, 1_500)]


def test_a_slow_sweep_is_kept():
    text = FORMS["no index"][0].replace("23:52:10.000, 1500", "23:52:13.000, 1500")

    assert [(gpu.samples, gpu.peak_bytes // MIB) for gpu in read(text).gpus] == [(120, 23_280), (120, 1_500)]


def test_the_drivers_reserve_counts_where_the_log_shows_it():
    (gpu,) = read("timestamp, memory.used, memory.free, memory.total\n10:00:00, 7000, 700, 8192\n").gpus

    assert "91% full" in gpu.alerts[0].summary


def test_the_looped_table_names_the_process_and_may_be_cut_off():
    (gpu,) = read(tables()[:-100]).gpus

    assert (gpu.name, gpu.samples, gpu.peak_bytes) == ("Some Card 24GB", 120, 23_280 * MIB)
    assert gpu.alerts[0].kind == "leak" and "python (PID 4242" in gpu.alerts[0].summary


def test_an_alert_does_not_depend_on_later_samples():
    whole = read(log()).gpus[0].alerts

    for samples in range(10, 120, 7):
        assert read(log(samples=samples)).gpus[0].alerts == [a for a in whole if a.at_seconds < 5 * samples]


def test_a_final_spike_is_caught_after_thousands_of_samples_with_an_alert():
    rows = [f"{1_800_000_000 + 5 * row}, {23_900 if row == 8_990 else 22_000}, 24000\n" for row in range(9_000)]

    (gpu,) = read("timestamp, memory.used, memory.total\n" + "".join(rows)).gpus

    assert [(alert.severity, alert.at_seconds) for alert in gpu.alerts] == [("info", 0), ("critical", 5 * 8_990)]


SEEDS = [text[:700] for text, _ in FORMS.values()] + [tables(2)]
SEEDS += [path.read_text()[:1400] for path in sorted(SAVED_LOGS.iterdir())]
JUNK = st.text(max_size=6) | st.sampled_from(['"', ",", "\n", "\0", "9" * 30, "1e99", "-1", "²", "+99:99", "0", "#"])


@settings(max_examples=400, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(SEEDS),
    st.lists(st.tuples(st.integers(0, 1_400), st.integers(0, 8), JUNK), max_size=5),
    st.fixed_dictionaries({}, optional={"interval_s": st.just(1), "total_bytes": st.just(TOTAL)}),
)
def test_a_damaged_log_gives_a_sane_result_or_a_printable_message(text, damage, options):
    for place, length, junk in damage:
        place %= len(text)
        text = text[:place] + junk + text[place + length :]

    try:
        gpus = read(text, **options).gpus
    except GpuroomError as error:
        assert str(error).isprintable()
    else:
        assert gpus and all(gpu.samples and gpu.total_bytes and gpu.to_seconds >= gpu.from_seconds for gpu in gpus)
