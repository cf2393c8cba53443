"""claims_folder_v1/ holds a simulated claim file with a lock, a server copy and an outcome. Its files never change."""

import shutil
from pathlib import Path

import pytest

from gpuroom_agent.ledger.folder import ClaimsFolder
from gpuroom_agent.ledger.node_claims import read_node_claims
from gpuroom_agent.ledger.outcome_files import read_outcomes
from gpuroom_core.units import GIB
from gpuroom_core.wire.report import Device, Gpu, Identity, Process
from support.story import START

UUID = "GPU-9a4497cb-1261-5ac3-abf0-c7388317ddfd"


@pytest.fixture
def folder(tmp_path):
    path = shutil.copytree(Path(__file__).with_name("claims_folder_v1"), tmp_path / "claims")
    return ClaimsFolder(str(path), lambda: START + 10)


def test_the_claim_file_and_the_server_copy(folder):
    job = Process("p", Identity(1, "trainer", claim_id="edd8aeb6f5b75a41"), 5, GIB, GIB, GIB)

    found = read_node_claims(folder, [Gpu(Device(UUID, 0, "A10", 24 * GIB), processes=[job])])

    assert [claim.held_bytes for claim in found.claims] == [{UUID: 4 * GIB}, {UUID: 8 * GIB}]
    assert found.drains == {"*": "new fan"}


def test_the_outcome(folder):
    (run,) = [unsent.as_request(START + 10) for unsent in read_outcomes(folder)]

    assert (run.claim_id, run.outcome.exit_status, run.outcome.ended_seconds_ago) == ("87241d7fc00fe302", 0, 8)
