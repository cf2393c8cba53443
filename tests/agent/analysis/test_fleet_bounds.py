"""The report on a fleet stays small, however much it finds."""

import itertools

from gpuroom.terminal.fleet_view import print_fleet_report
from gpuroom_agent.analysis.fleet.place import Place
from gpuroom_agent.analysis.fleet.result import FleetReport
from gpuroom_agent.analysis.fleet.tally import MAX_FINDINGS, Tally
from gpuroom_agent.analysis.fleet.workers import map_in_workers
from gpuroom_core.units import GIB
from gpuroom_core.wire.api import to_datetime
from gpuroom_core.wire.report import Device, ScheduledJob


def idle(node, slurm_job, gpu_hours):
    place = Place(node, Device("GPU-1", 0, total_bytes=80 * GIB), [ScheduledJob(slurm_job, account=f"lab-{slurm_job}")])
    tally, finding = Tally(), place.finding("idle_holder", 0, gpu_hours * 3600, GIB)
    finding.gpu_hours = gpu_hours
    tally.add(finding)
    return tally


def test_the_worst_are_kept_and_a_job_on_many_gpus_is_one_entry(capsys):
    tally = Tally()
    for number in range(5000):
        tally.merge(idle("node", str(number), 1 + number / 1000))
    for node in "abc":
        tally.merge(idle(node, "wide", 5))
    found = [tally.findings(kind) for kind in ("leak", "near_miss", "idle_holder", "oversized")]

    print_fleet_report(FleetReport(to_datetime(0), to_datetime(1), 60, True, 4, 4, 1, 0, *found, tally.owners(), []))

    assert (found[2].count, len(found[2].worst), found[2].worst[0].slurm_job) == (5003, MAX_FINDINGS, "4999")
    printed = capsys.readouterr().out
    text = " ".join(printed.split())
    assert text.index("3 cases on 3 GPUs, with 15 GPU-hours") < text.index("Slurm job 4999")
    assert ("4,996 more. --json lists the worst 2,000" in text, printed.count("\n") < 45) == (True, True)


def test_workers_keep_the_order_and_take_only_a_few_items_ahead():
    numbers = itertools.count()
    assert list(itertools.islice(map_in_workers(str, numbers, 2), 50)) == [str(number) for number in range(50)]
    assert next(numbers) < 100
