"""Refresh the file with: REFRESH_GOLDEN=1 pytest tests/dashboards/test_golden_metrics.py"""

import os
from dataclasses import replace
from pathlib import Path

from gpuroom_agent.sources.simulation import source
from gpuroom_agent.sources.simulation.source import SimulatedJob
from gpuroom_core.wire.report import ScheduledJob, Vitals
from support.story import card, job

GOLDEN = Path(__file__).with_name("metrics.golden.txt")
SLURM_JOB = SimulatedJob(ScheduledJob("77", account="vision-lab", user="trainer"))


def test_a_scrape_matches_the_golden_file_and_a_down_node_has_no_gpu_series(tell):
    story = tell()
    spiking = job(41, lambda at: 20000 if at == 1830 else 8000, user='lab\\"vision"', slurm_job="77")
    shared = card(24576, spiking, job(42, 4000, namespace="speech", pod="eval-0"), name="NVIDIA RTX A5000")
    idle = replace(card(), scheduler=lambda at: SimulatedJob(ScheduledJob(namespace="speech", pod="notebook")))
    story.add("gpu1", replace(shared, scheduler=lambda at: SLURM_JOB), idle)
    story.run(1800, step_s=30)
    story.run(60)
    scraped = story.get("/metrics?node=gpu1")
    if os.environ.get("REFRESH_GOLDEN"):
        GOLDEN.write_text(scraped)
    assert scraped == GOLDEN.read_text()

    story.now += 600
    samples = [line for line in story.get("/metrics?node=gpu1").splitlines() if not line.startswith("#")]
    assert 'gpuroom_node_up{node="gpu1"} 0' in samples
    assert {line.partition("{")[0] for line in samples} <= {
        "gpuroom_node_up",
        "gpuroom_node_simulated",
        "gpuroom_alert",
    }
    assert story.get("/metrics/dcgm") == ""


def test_an_allocation_whose_work_is_unknown_is_not_reported_as_busy(tell, monkeypatch):
    monkeypatch.setattr(source, "vitals_at", lambda ratio: Vitals())
    story = tell()
    story.add("n", replace(card(81920, job(1, 1024, busy=None, slurm_job="77")), scheduler=lambda at: SLURM_JOB))
    story.run(120, step_s=10)
    assert [line for line in story.get("/metrics").splitlines() if "account=" in line] == [
        'gpuroom_group_allocated_gpus{node="n",account="vision-lab"} 1.0',
        f'gpuroom_group_memory_bytes{{node="n",account="vision-lab"}} {2**30}',
    ]
