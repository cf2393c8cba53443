"""Refresh the file with: REFRESH_GOLDEN=1 pytest tests/dashboards/test_golden_metrics.py"""

import os
from pathlib import Path

from support.story import card, job

GOLDEN = Path(__file__).with_name("metrics.golden.txt")


def test_a_scrape_matches_the_golden_file_and_a_down_node_has_no_gpu_series(tell):
    story = tell()
    spiking = job(41, lambda at: 20000 if at == 30 else 8000, user='lab\\"vision"', slurm_job="77")
    story.add("gpu1", card(24576, spiking, job(42, 4000, namespace="speech", pod="eval-0"), name="NVIDIA RTX A5000"))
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
