"""The shipped files, without a server."""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest
import yaml

from gpuroom_core.wire.values import Kind
from gpuroom_service.notify.notification import alertname
from support.grafana import BOARDS
from support.programs import need
from support.prometheus import CONFIGS, REPOSITORY

# Grafana publishes its schema as TypeScript types. JSON has plain strings where they have enums.
_TYPES = """
import type * as schema from "@grafana/schema";
import type * as stat from "@grafana/schema/dist/esm/raw/composable/stat/panelcfg/x/StatPanelCfg_types.gen";
import type * as table from "@grafana/schema/dist/esm/raw/composable/table/panelcfg/x/TablePanelCfg_types.gen";
import type * as timeseries
  from "@grafana/schema/dist/esm/raw/composable/timeseries/panelcfg/x/TimeSeriesPanelCfg_types.gen";
type Json<T> = T extends string ? `${T}` : T extends object ? { [Key in keyof T]: Json<T[Key]> } : T;
"""
_FIELD_TYPES = {"table": "schema.TableFieldOptions", "timeseries": "schema.GraphFieldConfig"}
_RULES = {group["name"]: group["rules"] for group in yaml.safe_load((CONFIGS / "rules.yml").read_text())["groups"]}


def test_the_committed_json_is_what_the_code_generates(tmp_path):
    subprocess.run([sys.executable, "-m", "dashboards.source", tmp_path], cwd=REPOSITORY, check=True)
    generated = {path.stem: json.loads(path.read_text()) for path in tmp_path.iterdir()}
    assert sorted(generated) == ["gpuroom-cluster", "gpuroom-groups", "gpuroom-node", "gpuroom-users"]
    assert generated == BOARDS, "Run `python -m dashboards.source`."


def typed_parts(board):
    """The schema leaves a panel's options and custom field settings open, for the panel's own schema to describe."""
    yield "schema.Dashboard", board
    for panel in board["panels"]:
        kind, fields = panel["type"], panel.get("fieldConfig", {})
        if "options" in panel:
            yield f"Partial<{kind}.Options>", panel["options"]
        if custom := fields.get("defaults", {}).get("custom"):
            yield f"Partial<{_FIELD_TYPES[kind]}>", custom
        for setting in (each for override in fields.get("overrides", ()) for each in override["properties"]):
            name = setting["id"].removeprefix("custom.")
            owner = "schema.FieldConfig" if name == setting["id"] else _FIELD_TYPES[kind]
            yield f"Partial<{owner}>", {name: setting["value"]}


def test_the_json_fits_grafanas_published_schema(tmp_path):
    modules = Path(need("tsc")).resolve().parents[2]
    if not (modules / "@grafana/schema").is_dir():
        need("@grafana/schema, beside typescript,")
    (tmp_path / "node_modules").symlink_to(modules)
    parts = [part for board in BOARDS.values() for part in typed_parts(board)]
    lines = [f"const part{n}: Json<{kind}> = {json.dumps(value)};" for n, (kind, value) in enumerate(parts)]
    # tsc fails if one of these is accepted, which proves that the check still detects errors.
    for n, fault in enumerate([{"titel": "x"}, {"graphTooltip": 7}, {"panels": [{"type": "stat", "gridPos": {}}]}]):
        wrong = json.dumps(BOARDS["gpuroom-users"] | fault)
        lines += ["// @ts-expect-error", f"const wrong{n}: Json<schema.Dashboard> = {wrong};"]
    (tmp_path / "boards.ts").write_text(_TYPES + "\n".join(lines))
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--lib", "es2022"]
    result = subprocess.run([need("tsc"), *flags, "boards.ts"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.mark.parametrize("uid", BOARDS)
def test_a_dashboard_can_be_provisioned_and_its_panels_do_not_overlap(uid):
    board, source = BOARDS[uid], {"type": "prometheus", "uid": "${datasource}"}
    first, *pickers = board["templating"]["list"]
    assert (board["uid"], board.get("id"), "__inputs" in board) == (uid, None, False)
    assert (first["name"], first["type"], first["query"]) == ("datasource", "datasource", "prometheus")
    targets = [target for panel in board["panels"] for target in panel["targets"]]
    assert all(part["datasource"] == source for part in [*pickers, *board["panels"], *targets])
    assert set(re.findall(r'"/d/([\w-]+)', json.dumps(board))) <= set(BOARDS)
    cells = [
        (x, y)
        for at in (panel["gridPos"] for panel in board["panels"])
        for x in range(at["x"], at["x"] + at["w"])
        for y in range(at["y"], at["y"] + at["h"])
    ]
    assert (len(set(cells)), max(cells)[0]) == (len(cells), 23)


def test_every_rule_has_a_test_and_passes_it():
    tests = CONFIGS / "rules.test.yml"
    result = subprocess.run([need("promtool"), "test", "rules", tests], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    rules = [rule for group in _RULES.values() for rule in group]
    assert [rule for rule in rules if (rule.get("alert") or rule["record"]) not in tests.read_text()] == []


def test_each_kind_of_alert_has_a_rule_named_as_in_gpurooms_own_messages():
    """A test message and a job's death are events. They never fire, so no metric has them."""
    names = {re.search(r'kind="(\w+)"', rule["expr"])[1]: rule["alert"] for rule in _RULES["gpuroom-gpus"]}
    assert names == {kind: alertname(kind) for kind in get_args(Kind) if kind not in ("test", "job_died")}
