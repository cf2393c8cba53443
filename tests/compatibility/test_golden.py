"""golden/ describes what 512f7a3 made public. Its files never change: a later release may only add to them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gpuroom.backends.backend import Snapshot
from gpuroom.backends.run_records import RunRecord
from gpuroom.config.schema import ConfigFile
from gpuroom_agent.analysis.result import Analysis
from gpuroom_agent.saved_state import SavedState
from gpuroom_core.wire.claim import Claim
from gpuroom_core.wire.report import Batch, Receipt, Xid
from gpuroom_service.settings import AlertRoute
from gpuroom_service.store.migrations.versions.v6_alert_history import Notification
from gpuroom_service.store.nodes import NodeState
from support.public_surface import help_lines, metric_lines, schema_lines, type_schemas
from support.story import card, job

GOLDEN = Path(__file__).with_name("golden")
FORMATS = {
    "batch": Batch,
    "receipt": Receipt,
    "agent_state": SavedState,
    "node_state": NodeState,
    "claim": Claim,
    "notification": Notification,
    "run_record": RunRecord,
    "config": ConfigFile,
    "status_json": Snapshot,
    "analyze_json": Analysis,
}
# Alert kinds are the one list of values that may grow. test_newer_peers.py checks who is sent a new one.
_KIND_FIELDS = (".kind", ".kinds/items", ".disabled/items")
# A caller chooses one of these values and gets only that one back, so a new one never reaches an older program.
_CHOSEN_FIELDS = ("/usage/get/parameters[by]/schema", "/usage/get/responses/200/content/application/json/schema.by")
# The overview is not public, so its schemas may change.
_OVERVIEW_PATH, _OVERVIEW_SCHEMAS = "/api/v1/overview", {"Overview", "OverviewNode", "OverviewGpu", "Holder"}


def breaks(released, current):
    """What has gone or changed, and each new required field or new value that 512f7a3 would trip over."""
    found = [f"gone: {line}" for line in released - current]
    old_paths = {line.partition(" ")[0].removesuffix("/type") for line in released}
    for line in current - released:
        path, fact, _ = line.split(" ", 2)
        if path in old_paths and (
            fact == "required" or (fact == "enum" and not path.endswith(_KIND_FIELDS + _CHOSEN_FIELDS))
        ):
            found.append(f"added: {line}")
    return sorted(found)


def test_stored_and_wire_fields_keep_their_names_types_and_defaults():
    released = json.loads((GOLDEN / "formats.json").read_text())
    assert breaks(schema_lines(released, "types"), schema_lines(type_schemas(**FORMATS), "types")) == []


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('"held_bytes"', '"kept_bytes"', "gone: /claim.held_bytes"),
        ('"required": ["id", "wish"', '"required": ["id", "wish", "pid"', "added: /claim required pid"),
        ('"exclusive", "pack"', '"exclusive", "cheapest", "pack"', "added: /claim.wish.policy enum cheapest"),
    ],
)
def test_the_comparison_notices_a_break(old, new, named):
    text = (GOLDEN / "formats.json").read_text()
    released, changed = (schema_lines(json.loads(each), "types") for each in (text, text.replace(old, new)))
    assert any(line.startswith(named) for line in breaks(released, changed))


def test_the_openapi_document_keeps_its_routes_operation_ids_and_schemas(tell):
    released, current = json.loads((GOLDEN / "openapi.json").read_text()), tell().get("/openapi.json")
    current = json.loads(current)
    del released["paths"][_OVERVIEW_PATH]

    assert breaks(schema_lines(released, "paths"), schema_lines(current, "paths")) == []
    assert set(released["components"]["schemas"]) - set(current["components"]["schemas"]) <= _OVERVIEW_SCHEMAS
    assert current["components"]["securitySchemes"] == released["components"]["securitySchemes"]


def test_every_command_keeps_its_arguments_flags_and_defaults():
    # In a new process, because click keeps the help flags from the first time that another test ran a command.
    script = "from gpuroom.cli import cli; from support.public_surface import all_help; print(all_help(cli))"
    current = subprocess.check_output([sys.executable, "-c", script], cwd=GOLDEN.parents[1], text=True)
    assert set(help_lines((GOLDEN / "help.txt").read_text())) - set(help_lines(current)) == set()


def test_every_metric_keeps_its_type_and_labels(tell, webhook):
    story = tell(routes=(AlertRoute("webhook", webhook.url),))
    leaking = job(1, lambda at: 5000 + 10 * at, slurm_job="7", namespace="speech", pod="train-0")
    node = story.add("node", card(10000, leaking))
    story.run(420)
    # Some metrics exist only after a refused request, or with readings that the simulation does not have.
    assert story.call("GET", "history").status == 422
    report = node.report(story.now)
    report.reading.clock_error_s, gpu = 0.5, report.reading.gpus[0]
    gpu.device.pci_bus_id, gpu.xids = "00000000:02:00.0", (Xid(13, 1),)
    assert story.post(report).status == 200

    current = set(metric_lines(story.get("/metrics") + story.get("/metrics/dcgm")))

    assert set((GOLDEN / "metrics.txt").read_text().splitlines()) - current == set()
