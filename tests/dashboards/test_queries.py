"""Every query, on a real Prometheus: one scrapes the demo, and one a sharded cluster with awkward names and MIG."""

import re
import subprocess

import pytest
from msgspec import structs

from gpuroom_agent.sources.simulation.cases import CLUSTER
from gpuroom_agent.sources.simulation.node import SimulatedNode
from gpuroom_core.units import GIB
from support.grafana import BOARDS, View, label_values
from support.lab import TOKENS, Lab
from support.programs import need
from support.prometheus import CONFIGS, REPOSITORY, Prometheus
from support.story import START, Story, card, job

pytestmark = pytest.mark.xdist_group("prometheus")

# "n.1" as a pattern would match "n01" too.
ODD_NAMES = ['say "hi"', "o'clock", "DOMAIN\\nuser", "a|b (c)+[d]*{2}$^?/", "n.1", "größe, 😀"]
BACKTICK = "a`b"
PLAIN_NODES = [f"n{number:02}" for number in range(130)]
ALL_NODES = [*ODD_NAMES, BACKTICK, "mig", *PLAIN_NODES]
MEMORY_BOARDS = ["gpuroom-cluster", "gpuroom-node", "gpuroom-users"]


@pytest.fixture(scope="module")
def site(tmp_path_factory, library_folder):
    need("prometheus")
    lab = Lab(tmp_path_factory.mktemp("scraped"), library_folder)
    story = Story(lab.folder / "story", access="token")
    try:
        populate(story)
        (token := lab.folder / "token").write_text(TOKENS["user"])
        places = {"server:9478": f"127.0.0.1:{story.settings.port}", "/run/secrets/gpuroom_user_token": token}
        lab.of_cluster = Prometheus.on(lab, "sharded.yml", places)
        lab.demo = lab.server("demo", env={"TMPDIR": str(lab.folder)})
        lab.of_demo = Prometheus.on(lab, "demo.yml", {"demo:9478": f"127.0.0.1:{lab.demo.port}"})
        lab.story = story
        yield lab
    finally:
        lab.close()
        story.close()


def populate(story):
    for name in [*ODD_NAMES, BACKTICK, *PLAIN_NODES]:
        story.add(name, card(81920, job(7, 1024, user=None if name == "n00" else name)))
    first, second = job(1, 2048, user="sliced"), job(2, 3072, user="sliced")
    node = SimulatedNode("mig", [card(81920, first, second), card(40960, first), card(40960, second)], START)
    node.sample(story.now)
    report = node.report(story.now)
    shapes = [{"partitioned": True}, {"index": 0, "mig_index": 0}, {"index": 0, "mig_index": 1}]
    for gpu, shape in zip(report.reading.gpus, shapes, strict=True):
        gpu.device = structs.replace(gpu.device, **shape)
    assert story.post(report).status == 200


@pytest.fixture(scope="module")
def demo(site):
    return site.of_demo.await_scrapes(2)


@pytest.fixture(scope="module")
def cluster(site):
    return site.of_cluster.await_scrapes(4)


@pytest.mark.parametrize("uid", BOARDS)
def test_every_panel_and_picker_has_data_in_the_demo(demo, uid):
    view = View(demo, uid, node=["sim-slow-climb"] if uid == "gpuroom-node" else None)
    assert sorted(view.offered["node"]) == sorted(CLUSTER)
    # The demo has no pod. test_groups.py has some.
    without_data = ["namespace"] if uid == "gpuroom-groups" else []
    assert [name for name, found in (view.offered | view.results()).items() if not found] == without_data
    assert view.shown("Data") == {None: 1}


def test_the_overview_shows_the_demos_cases(demo):
    view = View(demo, "gpuroom-cluster")
    assert view.shown("GPUs") == {None: sum(len(cards()) for cards in CLUSTER.values())}
    assert view.shown("Most room")[None] > 75 * GIB
    assert 5 * 60 < view.shown("Running out", "node")["sim-slow-climb"] < 20 * 60
    assert view.shown("Fullest GPUs", "node")["sim-wide-swings"] == pytest.approx(11500 / 12189)
    assert demo.query('{__name__=~".+", simulated!="true"}') == []


@pytest.mark.parametrize("name", ODD_NAMES)
def test_a_name_selects_only_itself(cluster, name):
    for uid in MEMORY_BOARDS:
        view = View(cluster, uid, node=[name], user=[name])
        assert name in view.offered["node"]
        rows = [row["metric"] for found in view.results().values() for row in found]
        assert {row[label] for row in rows for label in ("node", "user") if label in row} == {name}


def test_several_names_can_be_picked_and_all_covers_the_rest(cluster):
    assert View(cluster, "gpuroom-users", user=ODD_NAMES).shown("Memory by user", "user") == dict.fromkeys(
        ODD_NAMES, GIB
    )
    everyone = View(cluster, "gpuroom-users")
    assert BACKTICK not in everyone.offered["user"]
    assert {BACKTICK, "(unknown)"} <= set(everyone.shown("Memory by user", "user"))


def test_a_mig_parent_is_not_counted_beside_its_instances(cluster):
    overview, node, users = (View(cluster, uid, node=["mig"]) for uid in MEMORY_BOARDS)
    assert (overview.shown("GPUs"), overview.shown("Memory")) == ({None: 2}, {None: 80 * GIB})
    assert node.shown("Used") == users.shown("Held") == {None: 5 * GIB}
    assert (node.offered["gpu"], overview.shown("Alerts")) == (["0", "0:0", "0:1"], {None: 0})
    assert cluster.values('DCGM_FI_DEV_FB_USED{instance="mig"}', "gpu") == {"0": 5 * 1024}


def test_the_shards_cover_each_node_once(cluster):
    assert cluster.values("count by (node) (gpuroom_node_up)") == dict.fromkeys(ALL_NODES, 1)
    assert cluster.values("count by (instance) (DCGM_FI_DEV_FB_USED)", "instance") == dict.fromkeys(ALL_NODES, 1)
    assert sorted(cluster.values("gpuroom_node_up", "shard")) == ["0", "1"]
    assert [row["metric"]["shard"] for row in cluster.query("gpuroom_reports_total")] == ["0"]


@pytest.mark.parametrize(
    ("gauge", "low", "high"),
    [
        ("FB_USED", 0, 81920),
        ("GPU_UTIL", 0, 100),
        ("GPU_TEMP", 30, 90),
        ("POWER_USAGE", 20, 300),
        ("SM_CLOCK", 200, 1500),
    ],
)
def test_dashboard_12239_distinguishes_the_nodes(demo, gauge, low, high):
    assert label_values(demo, "label_values(DCGM_FI_DEV_GPU_TEMP, instance)") == sorted(CLUSTER)
    gpus = label_values(demo, "label_values(DCGM_FI_DEV_GPU_TEMP, gpu)")
    for node, cards in CLUSTER.items():
        rows = demo.query(f'DCGM_FI_DEV_{gauge}{{instance=~"{node}", gpu=~"({"|".join(gpus)})"}}')
        legends = sorted((row["metric"]["hostname"], int(row["metric"]["gpu"])) for row in rows)
        assert legends == [(node, index) for index in range(len(cards()))]
        assert low <= min(values := [float(row["value"][1]) for row in rows]) <= max(values) <= high


def test_promtool_accepts_the_metrics(site):
    for text in (site.demo.get("/metrics"), site.story.admin("GET", "/metrics").text):
        result = subprocess.run([need("promtool"), "check", "metrics"], input=text, capture_output=True, text=True)
        assert (result.returncode, result.stderr, "gpuroom_gpu_memory_used_bytes{" in text) == (0, "", True)


def test_every_metric_is_documented_and_every_rule_reads_one_that_exists(site):
    served = set(re.findall(r"^# TYPE (\w+)", site.demo.get("/metrics") + site.demo.get("/metrics/dcgm"), re.MULTILINE))
    documented = set(re.findall(r"\w+", (REPOSITORY / "docs/metrics.md").read_text()))
    assert {name for name in served - documented if not name.startswith("process_")} == set()
    assert set(re.findall(r"(?<!:)\bgpuroom_\w+", (CONFIGS / "rules.yml").read_text())) - served == set()
