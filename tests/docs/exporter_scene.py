"""The cluster of docs/exporters.md: a week of simulated history in a real Prometheus, and one simulated exporter."""

from docs.scenes import Scene
from support.backfill import History, serve_blocks
from support.exporters import Exporter, dcgm
from support.lab import TOKENS


def _week():
    history = History(every_s=60)

    def pod(host, index, name, start, end, used, util=90):
        namespace, _, name = name.partition("/")
        history.dcgm(host, start, end, used, util, index, pod=name, namespace=namespace)

    pod("node1", 0, "speech/train-0", 0, 30, lambda at: 20_000 + 1700 * at)
    pod("node1", 0, "vision/segmenter", 30, 168, lambda at: 79_900 if 100 < at < 100.02 else 61_000)
    pod("node1", 1, "vision/notebook-kim", 0, 168, 31_000, lambda at: 40 * (at < 0.5))
    for index in (0, 1):
        pod("node2", index, "ranking/embedder", 0, 168, 9200, 35)
    return history


class ExportedCluster(Scene):
    def __init__(self, lab, tell):
        super().__init__(lab, tell)
        self._prometheus_url = serve_blocks(lab, _week().write_blocks(lab.folder / "prometheus"))
        page = dcgm(61_000, util=93, pod="segmenter", namespace="vision", simulated="true") + dcgm(0, 1)
        server, self._exporter = lab.server("serve"), Exporter(page)
        lab.start("agent", "--from", self._exporter.url, "--managed", env={"GPUROOM_AGENT_TOKEN": TOKENS["agent"]})
        server.gpus(2)

    def prepare(self, command):
        command = command.replace("--since 7d", "--since 2026-03-02 --until 2026-03-08")
        return command.replace("http://prometheus:9090", self._prometheus_url)
