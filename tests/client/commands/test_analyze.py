import json

import pytest
from click.testing import CliRunner

from gpuroom.commands.analyze import command
from gpuroom_core.errors import GpuroomError

LOG = "name, memory.used [MiB]\n" + "".join(f"[red]Card\x1b[2J, {9_000 + 120 * row} MiB\n" for row in range(120))
FLAGS = ["--interval", "5", "--total", "24000M"]


@pytest.fixture(autouse=True)
def no_config(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def run(*arguments, **options):
    return CliRunner().invoke(command, [*map(str, arguments), *FLAGS], catch_exceptions=False, **options).stdout


def test_the_json_has_the_documented_fields():
    (gpu,) = json.loads(run("-", "--json", input=LOG))["gpus"]

    assert (gpu["gpu"], gpu["samples"], gpu["shape"]) == (0, 120, "climb")
    assert (gpu["total_bytes"], gpu["peak_bytes"]) == (24_000 * 2**20, 23_280 * 2**20)
    assert gpu["alerts"][0].keys() >= {"kind", "severity", "at_seconds", "oom_in_seconds"}
    session = {"from_seconds": 0, "to_seconds": 595, "samples": 120, "peak_bytes": 23_280 * 2**20, "shape": "climb"}
    assert (gpu["sessions"], gpu["holes"]) == ([session], [])


def test_the_thresholds_are_those_of_the_config(tmp_path):
    def near_oom_at_s(*flags):
        (gpu,) = json.loads(run("-", "--json", *flags, input=LOG))["gpus"]
        return next(alert["at_seconds"] for alert in gpu["alerts"] if alert["kind"] == "near_oom")

    (tmp_path / "config.toml").write_text('[alerts]\nnear_oom = "50%"')
    assert (near_oom_at_s(), near_oom_at_s("--config", tmp_path / "config.toml")) == (525, 125)


def test_the_report_draws_the_curve_and_is_plain_text_in_80_columns():
    text = run("-", input=LOG, env={"COLUMNS": "80"})

    assert "GPU 0: [red]Card\\x1b[2J" in text and "█" in text and "leak (warning)" in text
    assert all(len(line) <= 80 and line.isprintable() for line in text.splitlines())


@pytest.mark.parametrize(("encoding", "flags"), [("utf-8-sig", []), ("utf-16", ["--encoding", "utf-16"])])
def test_a_file_saved_on_windows_reads_the_same(tmp_path, encoding, flags):
    (tmp_path / "gpu.csv").write_text(LOG, encoding, newline="\r\n")

    assert run(tmp_path / "gpu.csv", "--json", *flags) == run("-", "--json", input=LOG)


@pytest.mark.parametrize("encoding", ["klingon", "utf-16"])
def test_a_wrong_encoding_is_named(encoding):
    with pytest.raises(GpuroomError, match=encoding):
        run("-", "--encoding", encoding, input=LOG)
