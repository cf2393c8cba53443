"""`gpuroom analyze --prometheus` on a real Prometheus with a simulated history. Each node tells one story."""

import json
import math
import os
import pty
import random
import shutil
from datetime import datetime

import pytest

from gpuroom_core.units import MIB
from support.backfill import HOUR, START, History, serve_blocks
from support.exporters import Exporter
from support.lab import Lab
from support.programs import free_port

pytestmark = pytest.mark.xdist_group("analyze_prometheus")

DAY = ("--since", "2026-03-02", "--until", "2026-03-02")
KINDS = ("leaks", "near_misses", "idle_holders", "oversized")
ODD_NAME = 'a"}|.*\\ (б😀'
# bcrypt of "secret", for Prometheus's --web.config.file
PASSWORD_HASH = "$2b$04$BVRrA7q4fek1hTJs1YsmXu2Zd74a10tymk1Z9nqxo03I.O8ZfKnCe"


def leaking(at):
    """Full after 12 hours."""
    return 20_000 + 5000 * at


def pod(name, namespace="speech"):
    return {"pod": name, "namespace": namespace}


def stories():
    history, noise = History(), random.Random(1)
    add = history.dcgm
    add("healthy", 0, 24, lambda at: 55_000 + noise.uniform(0, 6000) + 3000 * math.sin(at), **pod("steady"))
    add("preallocates", 1, 24, lambda at: min(80_000, 5000 + 1_000_000 * (at - 1)), **pod("vllm"))
    add("leak", 0, 12, leaking, **pod("leaky"))
    add("leak", 12, 24, 0, 0)
    add("bare", 0, 24, lambda at: leaking(at) if at < 12.01 else 9000 * (at > 20), lambda at: 90 * (at < 12))
    add("spike", 0, 24, lambda at: 80_500 if 600 <= at * 60 < 600.5 else 50_000, hpc_job="41")
    add("idle", 0, 24, 60_000, lambda at: 0 if 4 <= at < 10 else 80, **pod("notebook", "vision"))
    add("unopened", 0, 3, 0, 0, **pod("waiting"))
    add("small", 0, 20, 9000, **pod("tiny"))
    add("mig", 0, 8, 15_000, None, usable=19_968, active=0.000001, GPU_I_ID=3, GPU_I_PROFILE="2g.20gb", **pod("slice"))
    add("mig", 0, 8, 30_000, None, usable=39_936, active=0.5, GPU_I_ID=1, GPU_I_PROFILE="3g.40gb")
    for name in ("one", "two"):
        add("shared", 0, 4, 9000, lambda at: 50 * (at < 2), **pod(name))
    history.amd("amd1", 0, 5, 150_000, 0, "amd_", job_id="77", job_user="kim", job_account="bio")
    add(ODD_NAME, 0, 2, 50_000, 0, **pod("red\x1b[31m"))

    # Memory is level between the gaps, and each idle time between them is too short.
    for part in range(24):
        add("gaps", part, part + 0.93, 20_000 + 2000 * part, 0, **pod("interrupted"))
        add("ever-larger", part / 2, part / 2 + 0.5, 45_000 + 1100 * part, **pod(f"run-{part}"))
    for start, end in ((0, 0.2), (1, 1.2), (2, 6)):
        add("full-between-gaps", start, end, 80_000, **pod("server"))
    add("dies-at-start", 0, 2, lambda at: 80_900 * (1 < at < 1.1))
    add("two-halves", 0, 2, 70_000, **pod("halved"))
    add("two-halves", 3, 9, 9000, **pod("halved"))
    # The first figure under the second label is still the first job's.
    add("handover", 0, 2.008, 80_000, **pod("before"))
    add("handover", 2.008, 6, lambda at: 80_000 if at < 2.017 else 9000, **pod("after"))

    # One leak and one idle time, under labels that change every two hours.
    own = {"pod": "monitor-x7", "namespace": "gpu-operator"}
    scraped = own | {"exported_pod": "chameleon", "exported_namespace": "speech"}
    changes = [
        pod("chameleon"),
        {},
        scraped | {"Hostname": None, "hostname": "relabelled"},
        scraped | {"instance": "10.0.0.9:9400", "DCGM_FI_DRIVER_VERSION": "580.65.06"},
        own,
        scraped | {"Hostname": "nvidia-dcgm-exporter-abcde", "node": "relabelled"},
    ]
    for part, labels in enumerate(changes):
        for replica, offset_s in (("a", 7), ("b", 19)):
            span, more = (2 * part, 2 * part + 2), labels | {"replica": replica, "offset_s": offset_s}
            add("relabelled", *span, leaking, **more)
            add("relabelled", *span, 30_000, 0, index=1, **more)
    add("unused", 0, 24, 0, 0, pod="nvidia-dcgm-exporter-q9", namespace="gpu-operator")
    add("unused-too", 0, 24, 0, 0, pod="monitor-z2", namespace="gpu-operator")
    history.add({"instance": "unused-too:9400", "pod": "monitor-z2"}, 0, 24, {"up": 1})
    return history


@pytest.fixture(scope="module")
def blocks(tmp_path_factory):
    return stories().write_blocks(tmp_path_factory.mktemp("blocks"))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, library_folder, blocks):
    lab = Lab(tmp_path_factory.mktemp("lab"), library_folder)
    lab.url = serve_copy(lab, blocks)
    yield lab
    lab.close()


@pytest.fixture(scope="module", params=["1m", "5m"])
def report(request, cluster):
    return analyze(cluster, cluster.url, *DAY, "--step", request.param)


def serve_copy(lab, blocks, *flags, **options):
    return serve_blocks(lab, shutil.copytree(blocks, lab.folder / "copy"), *flags, **options)


def analyze(lab, url, *flags, env=None):
    result = lab.run("analyze", "--prometheus", url, "--json", *flags, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def on(report, node):
    return [each for kind in KINDS for each in report[kind]["worst"] if each["node"] == node]


def kinds(report, node):
    return [each["kind"] for each in on(report, node)]


def hours(text):
    return pytest.approx((datetime.fromisoformat(text).timestamp() - START) / HOUR, abs=0.17)


def test_every_gpu_is_counted_once(report):
    assert (report["gpus"], report["nodes"], report["simulated"]) == (22, 21, True)


@pytest.mark.parametrize("node", ["healthy", "preallocates", "ever-larger", "unused", "unused-too", "two-halves"])
def test_what_is_harmless_is_not_reported(report, node):
    assert on(report, node) == []


@pytest.mark.parametrize(("node", "name"), [("leak", "leaky"), ("bare", None), ("relabelled", "chameleon")])
def test_a_leak_is_one_finding_with_its_rate_and_time(report, node, name):
    (leak,) = [each for each in on(report, node) if each["kind"] == "leak"]
    assert (leak["gpu"], leak["pod"], leak["namespace"]) == ("0", name, name and "speech")
    assert leak["growth_bytes_per_second"] == pytest.approx(5000 * MIB / HOUR, rel=0.05)
    assert (hours(leak["end"]), leak["peak_bytes"] > 79_900 * MIB) == (12, True)
    assert leak["start"] < "2026-03-02T02"


def test_a_short_time_at_the_limit_counts_only_if_its_start_and_end_were_seen(report):
    assert (kinds(report, "dies-at-start"), kinds(report, "full-between-gaps")) == (["near_miss"], [])


def test_a_peak_of_one_scrape_is_kept(report):
    (miss,) = on(report, "spike")
    assert (miss["kind"], miss["slurm_job"], miss["peak_bytes"], miss["times"]) == ("near_miss", "41", 80_500 * MIB, 1)
    assert hours(miss["peak_at"]) == 10


@pytest.mark.parametrize(
    ("node", "expected"),
    [
        ("idle", [("0", "notebook", 4, 10, 6, 60_000)]),
        ("unopened", [("0", "waiting", 0, 3, 3, 0)]),
        ("bare", [("0", None, 20, 24, 4, 9000)]),
        ("mig", [("0:3", "slice", 0, 8, 8 / 3, 15_000)]),
        ("shared", [("0", "one", 2, 4, 1, 9000), ("0", "two", 2, 4, 1, 9000)]),
        ("relabelled", [("1", "chameleon", 0, 12, 12, 30_000)]),
        ("amd1", [("0", None, 0, 5, 5, 150_000)]),
        (ODD_NAME, [("0", "red\\x1b[31m", 0, 2, 2, 50_000)]),
    ],
)
def test_an_idle_holder_is_named_with_its_time(report, node, expected):
    found = [each for each in on(report, node) if each["kind"] == "idle_holder"]
    assert expected == [
        (
            e["gpu"],
            e["pod"],
            hours(e["start"]),
            hours(e["end"]),
            pytest.approx(e["gpu_hours"], abs=0.17),
            e["peak_bytes"] / MIB,
        )
        for e in found
    ]


def test_only_a_job_that_works_alone_on_a_far_too_large_card_is_oversized(report):
    found = [(each["pod"], each["card_gib"], each["mig_profile"]) for each in report["oversized"]["worst"]]
    assert found == [("tiny", 16, "2g.20gb"), ("after", 16, "2g.20gb")]
    assert kinds(report, "handover") == ["oversized"]


def test_hours_are_added_up_by_owner(report):
    owners = {each["owner"]: each for each in report["owners"]}
    assert owners.keys() == {"speech", "vision", "bio", None}
    assert [owners["vision"][name] for name in ("held", "idle", "oversized")] == pytest.approx([24, 6, 0], abs=0.17)


def test_no_finding_is_drawn_through_gaps_that_the_look_back_would_fill(cluster):
    report = analyze(cluster, cluster.url, *DAY, "--step", "1m")
    assert on(report, "gaps") == []
    assert report["gap_gpu_hours"] == pytest.approx(1 + 2 * 0.8 + 23 * 4 / 60, abs=0.1)


def test_the_text_names_the_worst_first_and_says_what_it_covers(cluster):
    result = cluster.run(
        "analyze", "--prometheus", f"{cluster.url}/graph?g0.expr=up", *DAY[2:], "--since", "2026-02-01"
    )
    text = " ".join(result.stdout.split())
    assert (text.startswith("[simulated] 22 GPUs on 21 nodes"), "\x1b" in text) == (True, False)
    assert "cover only 24.0 h of the 30.0 days" in text
    assert text.index("relabelled GPU 1 held") < text.index("Pod vision/notebook") < text.index("Slurm job 77 of kim")
    assert "sees no processes" in text


def test_a_terminal_gets_a_progress_bar(cluster):
    ours, theirs = pty.openpty()
    flags = ("--prometheus", cluster.url, "--since", "2026-03-02", "--until", "2026-03-02T01:00")
    process = cluster.start("analyze", *flags, stderr=theirs, env={"TERM": "xterm"})
    assert (process.wait(60), b"Reading Prometheus" in os.read(ours, 65536)) == (0, True)


def test_a_limit_on_samples_changes_nothing_but_the_number_of_queries(cluster, lab, blocks):
    flags = ("--since", "2026-03-02T09:00", "--until", "2026-03-02T11:00", "--step", "10m")
    limited = analyze(lab, serve_copy(lab, blocks, "--query.max-samples=150"), *flags)
    assert (limited, kinds(limited, "spike")) == (analyze(cluster, cluster.url, *flags), ["near_miss"])


def test_more_points_than_prometheus_gives_at_once_are_read(lab):
    history = History()
    history.dcgm("long", 0, 200, 50_000, 0, **pod("forgotten"))
    url = serve_blocks(lab, history.write_blocks(lab.folder / "long"))
    report = analyze(lab, url, "--since", "2026-03-02", "--until", "2026-03-19")
    assert report["seen_gpu_hours"] * HOUR / report["step_seconds"] > 11_000
    assert [each["gpu_hours"] for each in on(report, "long")] == [pytest.approx(200, abs=0.1)]
    assert "The last 9.7 days have no readings." in report["notes"]


def test_rare_scrapes_are_no_gaps(lab):
    history = History(every_s=300)
    history.dcgm("rare", 0, 12, leaking, UUID=None)
    report = analyze(lab, serve_blocks(lab, history.write_blocks(lab.folder / "rare")), *DAY)
    assert (report["step_seconds"], report["gap_gpu_hours"], kinds(report, "rare")) == (600, 0, ["leak", "near_miss"])


def test_a_login_and_a_path_prefix_work(lab, blocks):
    (lab.folder / "web.yml").write_text(f"basic_auth_users:\n  kim: {PASSWORD_HASH}\n")
    flags = ("--web.config.file=web.yml", "--web.route-prefix=/prom", "--web.external-url=http://localhost/prom")
    url, hour = (
        serve_copy(lab, blocks, *flags, prefix="/prom"),
        ("--since", "2026-03-02", "--until", "2026-03-02T01:00"),
    )
    login = {"GPUROOM_PROMETHEUS_USER": "kim", "GPUROOM_PROMETHEUS_PASSWORD": "secret"}
    assert analyze(lab, url, *hour, env=login)["gpus"] > 0
    for wrong, words in (
        (url.replace("//", "//kim:not-secret@"), "GPUROOM_PROMETHEUS_TOKEN"),
        (url.replace("//", "//kim:secret@").removesuffix("/prom"), "path prefix"),
    ):
        result = lab.run("analyze", "--prometheus", wrong, *hour)
        assert (result.returncode, words in result.stderr, "secret" in result.stderr) == (1, True, False)


def test_a_bearer_token_is_sent(lab):
    server = Exporter()
    server.login = "Bearer abc"
    answers = [
        lab.run("analyze", "--prometheus", server.url, env={"GPUROOM_PROMETHEUS_TOKEN": each}) for each in ("abc", "x")
    ]
    server.close()
    assert ["HTTP 401" in answer.stderr for answer in answers] == [False, True]


def test_a_prometheus_that_refuses_the_smallest_query_is_quoted(lab, blocks):
    result = lab.run("analyze", "--prometheus", serve_copy(lab, blocks, "--query.max-samples=2"), *DAY)
    assert (result.returncode, "too many samples" in result.stderr, "Raise its" in result.stderr) == (1, True, True)


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (("--since", "2025-01-01", "--until", "2025-01-02"), 1, "has no GPU memory figures"),
        (("--since", "30"), 1, "needs a unit"),
        (("--since", "1d", "--until", "2d"), 1, "before --until"),
        (("--step", "2h"), 1, "from 1m to 1h"),
        (("--total", "24G"), 2, "takes no log"),
    ],
)
def test_a_mistake_is_named(cluster, flags, status, words):
    result = cluster.run("analyze", "--prometheus", cluster.url, *flags)
    assert (result.returncode, words in result.stderr) == (status, True)


def test_without_a_prometheus_the_error_says_what_is_missing(lab):
    assert "connection refused" in lab.run("analyze", "--prometheus", f"127.0.0.1:{free_port()}").stderr
    assert "Give a log, or --prometheus URL" in lab.run("analyze").stderr
    assert "only with --prometheus" in lab.run("analyze", "-", "--since", "1d").stderr
