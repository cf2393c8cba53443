"""v1/ holds simulated data exactly as format version 1 wrote it. Its files never change."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from gpuroom.backends.run_records import RunRecords
from gpuroom.config.agent import build_agent_settings
from gpuroom.config.loading import load_config
from gpuroom.config.server import build_settings
from gpuroom_agent import saved_state
from gpuroom_agent.ledger.claim_files import read_claim_files
from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.spool import Spool
from gpuroom_core.units import GIB, MIB
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.tokens import list_tokens
from support.lab import TOKENS
from support.story import START

SAMPLES = Path(__file__).with_name("v1")
SAVED = json.loads((SAMPLES / "views.json").read_text())


@pytest.fixture
def samples(tmp_path):
    return Path(shutil.copytree(SAMPLES, tmp_path / "v1"))


def known_part(found, saved):
    """`found` without the fields that later releases have added."""
    if isinstance(saved, dict):
        return {name: known_part(found[name], value) for name, value in saved.items()}
    return [known_part(*pair) for pair in zip(found, saved, strict=True)] if isinstance(saved, list) else found


def test_the_database(tell, tmp_path, webhook):
    (tmp_path / "v1.db").write_bytes(gzip.decompress((SAMPLES / "gpuroom.db.gz").read_bytes()))
    story = tell(str(tmp_path / "v1.db"), now=SAVED["now"], routes=(AlertRoute("webhook", webhook.url, "hook"),))

    for route, saved in SAVED["views"].items():
        assert known_part(story.get(route), saved) == saved, route
    with story.service.database.read() as connection:
        assert [token.name for token in list_tokens(connection).values()] == ["lab"]
    story.run(15)
    assert webhook.story("near_oom") == [("near_oom", "warning", "firing")]


def test_an_agents_report(tell):
    story = tell(now=SAVED["now"] + 1)
    assert story.call("POST", "reports", (SAMPLES / "report.json").read_bytes(), TOKENS["agent"]).status == 200
    assert [gpu["used_bytes"] // MIB for gpu in story.get("gpus")["gpus"]] == [9900, 9020]
    assert [process["slurm_job"] for process in story.get("processes?state=ended")["processes"]] == ["211"]


def test_the_spool(samples):
    (report,) = Spool(samples / "spool").oldest(10, MIB).values()
    assert ([envelope.max_bytes for envelope in report.envelopes], len(report.endings)) == (
        [[9900 * MIB], [9020 * MIB]],
        1,
    )


def test_the_agents_state(monkeypatch):
    monkeypatch.setattr(saved_state, "boot_id", lambda: "boot")
    state = saved_state.load_state(SAMPLES / "state.msgpack", "node")
    (steady,), (growing,) = (gpu.processes for gpu in state.tracker.describe(SAVED["now"] + 1))
    assert (state.dropped_reports, steady.peak_bytes) == (2, 9900 * MIB)
    assert growing.growth.bytes_per_s == pytest.approx(20 * MIB, rel=0.05)


def test_run_records_and_claim_files(samples, monkeypatch):
    (record,) = RunRecords(samples).newest_first("key")
    assert (record.run.peak_bytes, record.ending.process.identity.pid) == (50 * MIB, 2)
    monkeypatch.setenv("GPUROOM_CLAIMS_DIR", str(samples / "claims"))
    assert [claim.held_bytes for claim in read_claim_files(ClaimsFolder(clock=lambda: START), None).live] == [
        {"GPU-a": GIB}
    ]


def test_the_config():
    config = load_config(str(SAMPLES / "config.toml"))
    settings = build_settings(config, (), None)
    assert [route.channel for route in settings.routes] == ["webhook", "alertmanager", "apprise"]
    assert (settings.policy.thresholds("rack1-a", "svc-a").near_oom_ratio, settings.retention.seconds_s) == (0.95, 3600)
    assert build_agent_settings(config, managed=False).spool_limit_bytes == GIB
