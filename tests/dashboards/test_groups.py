"""The groups dashboard on a real Prometheus, whose target has a `namespace` of its own as in Kubernetes."""

import re
from dataclasses import replace

import pytest

from gpuroom_agent.sources.simulation.source import SimulatedJob
from gpuroom_core.units import GIB
from gpuroom_core.wire.report import ScheduledJob
from support.grafana import View
from support.lab import TOKENS, Lab
from support.programs import need
from support.prometheus import REPOSITORY, Prometheus
from support.story import Story, card, job

pytestmark = pytest.mark.xdist_group(__name__)

ODD_ACCOUNT = 'a|b "c".*'


def given(*processes, **names):
    return replace(card(81920, *processes), scheduler=lambda at: SimulatedJob(ScheduledJob(**names)))


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, library_folder):
    need("prometheus")
    lab = Lab(tmp_path_factory.mktemp("groups"), library_folder)
    story = Story(lab.folder / "story", access="token")
    try:
        slurm, pod = {"slurm_job": "77", "account": ODD_ACCOUNT}, {"namespace": "speech", "pod": "eval-0"}
        story.add("a", given(job(1, 2048, slurm_job="77"), **slurm), given(**slurm), given(slurm_job="78"))
        story.add("b", given(job(1, 1024, slurm_job="77"), **slurm), given(job(2, 4096, busy=False, **pod), **pod))
        story.run(2400, step_s=30)
        (token := lab.folder / "token").write_text(TOKENS["user"])
        documented = re.search(r"^ +relabel_configs: .*", (REPOSITORY / "docs/metrics.md").read_text(), re.MULTILINE)
        # The second target stands for a second replica, so every series is there twice.
        replicas = (
            f'{{targets: ["127.0.0.1:{story.settings.port}"], labels: {{namespace: monitoring, replica: {name}}}}}'
            for name in "ab"
        )
        places = {
            'targets: ["server:9478"]': "\n      - ".join(replicas) + f"\n{documented[0]}",
            "/run/secrets/gpuroom_user_token": token,
        }
        yield Prometheus.on(lab, "prometheus.yml", places).await_scrapes(4)
    finally:
        lab.close()
        story.close()


def test_each_group_has_its_allocated_and_idle_gpus_and_its_memory(prometheus):
    view = View(prometheus, "gpuroom-groups")
    assert [name for name, found in view.results().items() if not found] == []
    assert (view.offered["account"], view.offered["namespace"]) == ([ODD_ACCOUNT], ["speech"])
    assert view.shown("Allocated GPUs by group", "group") == {ODD_ACCOUNT: 3, "speech": 1, "(none)": 1}
    assert view.shown("Idle GPUs by group", "group") == {ODD_ACCOUNT: 1, "speech": 1, "(none)": 1}
    assert view.shown("Memory by group", "group") == {ODD_ACCOUNT: 3 * GIB, "speech": 4 * GIB, "(none)": 0}
    assert (view.shown("Allocated GPUs"), view.shown("Idle GPUs")) == ({None: 5}, {None: 3})


@pytest.mark.parametrize(
    ("picked", "ids"),
    [
        ({}, ["77", "78", "speech/eval-0"]),
        ({"account": [ODD_ACCOUNT]}, ["77"]),
        ({"namespace": ["speech"]}, ["speech/eval-0"]),
        ({"node": ["a"]}, ["77", "78"]),
    ],
)
def test_the_table_lists_the_idle_allocations_of_what_is_picked(prometheus, picked, ids):
    shown = View(prometheus, "gpuroom-groups", **picked).shown("Idle allocations", "job_id")
    assert shown == dict.fromkeys(ids, pytest.approx(2400, abs=60))


def test_two_idle_jobs_on_one_node_count_as_two_alerts(prometheus):
    assert View(prometheus, "gpuroom-cluster", node=["a"]).shown("Alerts") == {None: 2}
