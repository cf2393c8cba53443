"""The report of `nvidia-smi -q`, in a loop."""

import re

import pytest

from gpuroom_core.errors import GpuroomError
from gpuroom_core.units import MIB
from support.gpu_logs import figures, read, read_saved, stamp

TITLE = """
==============NVSMI LOG==============

Timestamp                                 : {time}
Driver Version                            : 550.54.14

Attached GPUs                             : 2
"""
GPU = """GPU 00000000:0{bus}:00.0
    Product Name                          : Some Card
    MIG Device
        Index                             : 0
        FB Memory Usage
            Total                         : 9728 MiB
            Used                          : 9700 MiB
        BAR1 Memory
            Total                         : 16383 MiB
            Used                          : 16000 MiB
    GPU UUID                              : GPU-{bus}a
    FB Memory Usage
        Total                             : 24000 MiB
        Reserved                          : 400 MiB
        Used                              : {used}
        Free                              : 1 MiB
    BAR1 Memory Usage
        Total                             : 32768 MiB
        Used                              : 32000 MiB
    Conf Compute Protected Memory Usage
        Total                             : 0 MiB
        Used                              : 0 MiB
    Utilization
        Gpu                               : 97 %
        Memory                            : 40 %
    Processes
        GPU instance ID                   : N/A
        Process ID                        : 4242
            Type                          : C
            Name                          : /usr/bin/python
            Used GPU Memory               : {used}

"""
FIRST, SECOND = "00000000:01:00.0", "00000000:02:00.0"


def reports(first=lambda n: f"{9000 + 120 * n} MiB", second=lambda n: "500 MiB", count=120):
    return "".join(
        TITLE.format(time=stamp(5 * n, "%a %b %e %H:%M:%S %Y"))
        + GPU.format(bus=1, used=first(n))
        + GPU.format(bus=2, used=second(n))
        for n in range(count)
    )


def without(pattern, text):
    return re.sub(rf"^.*(?:{pattern}).*\n", "", text, flags=re.M)


def test_a_report_of_the_memory_alone_is_read():
    analysis = read_saved("query-memory.txt")

    (gpu,) = analysis.gpus
    assert (figures(analysis), gpu.total_bytes, gpu.to_seconds) == ([(FIRST, 5, 9400)], 24_564 * MIB, 4)


def test_only_the_whole_gpus_own_memory_counts_and_the_process_is_named():
    analysis = read(reports())

    assert (figures(analysis), analysis.notes) == ([(FIRST, 120, 23_280), (SECOND, 120, 500)], [])
    leaking, level = analysis.gpus
    assert (leaking.name, leaking.total_bytes, leaking.shape, level.alerts) == ("Some Card", 24_000 * MIB, "climb", [])
    assert "python (PID 4242" in leaking.alerts[0].summary and f"on GPU {FIRST}" in leaking.alerts[0].summary
    assert "of 23.0 GiB" in leaking.alerts[-1].summary


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: without("NVSMI LOG", text),
        lambda text: without("Reserved", text).replace("FB Memory", "Memory").replace("MiB", "MB"),
        lambda text: text.replace("    BAR1 Memory Usage", "epoch 3: loss 0.25\n    BAR1 Memory Usage"),
    ],
)
def test_other_ways_to_save_it_give_the_same_figures(change):
    assert figures(read(change(reports(count=5)))) == [(FIRST, 5, 9480), (SECOND, 5, 500)]


def test_a_cut_off_figure_is_left_out():
    text = reports(count=3)

    analysis = read(text[: text.rindex("9240 MiB", 0, text.rindex("9240 MiB")) + 2])

    assert figures(analysis) == [(FIRST, 2, 9120), (SECOND, 2, 500)] and "cut off" in analysis.notes[0]


def test_a_gpu_with_no_reading_is_named_and_its_instances_do_not_stand_in():
    analysis = read(reports(second=lambda n: "Insufficient Permissions", count=3))

    assert figures(analysis) == [(FIRST, 3, 9240)] and f"no memory reading for GPU {SECOND}" in analysis.notes[0]


REFUSALS = {
    "no GPU has 'FB Memory Usage'": without("FB Memory", reports(count=2)),
    "--interval": without("Timestamp", reports(count=2)),
    "without the lines that name the GPUs": without("GPU 0000|NVSMI", reports(count=2)),
    "second 'total' figure": without("BAR1 Memory Usage", reports(count=2)),
    "second memory section": without("GPU 00000000:02", reports(count=2)),
    "XML": '<?xml version="1.0" ?>\n<nvidia_smi_log>\n<used>9000 MiB</used>\n',
    "changes from 'GPU-1a' to 'GPU-9a'": reports(count=2).replace("GPU-1a", "GPU-9a").replace("GPU-9a", "GPU-1a", 1),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_report_that_cannot_be_read_safely_is_refused(cause):
    with pytest.raises(GpuroomError, match=cause):
        read(REFUSALS[cause])
