"""The chart and the plain manifests on a real API server, with real controllers and made-up nodes."""

import contextlib
import itertools
import json
import re
from pathlib import Path

import pytest
import yaml

from docs.pages import PAGES, code_blocks
from support.installing import RELEASED_COMMIT
from support.kubernetes import CHART, IMAGE, MANIFESTS, Cluster
from support.programs import eventually, skip_outside_ci

pytestmark = pytest.mark.xdist_group("kubernetes")

PAGE = PAGES["docs/deployment.md"]
# The first line of each example of values is a comment with its file name.
EXAMPLES = {
    found[1]: yaml.safe_load(block)
    for block in code_blocks(PAGE, "yaml")
    if (found := re.match(r"# (\S+)\.yaml", block))
}
PRESENT, DEPLOY = {"nvidia.com/gpu.present": "true"}, "nvidia.com/gpu.deploy"
NODES = {
    "cpu": {},
    "gke": {"cloud.google.com/gke-gpu": "true"},
    "no-operator": PRESENT,
    "old-operator": PRESENT | {f"{DEPLOY}.device-plugin": "true"},
    "new-operator": PRESENT | {f"{DEPLOY}.device-plugin": "true", f"{DEPLOY}.client": "true"},
    "dra-operator": PRESENT | {f"{DEPLOY}.dra-validator": "true"},
}
GPU_NODES = ["dra-operator", "new-operator", "no-operator", "old-operator"]
_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with contextlib.closing(Cluster(tmp_path_factory.mktemp("kubernetes"))) as cluster:
        cluster.start()
        objects = [{"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "nvidia"}}]
        objects[0]["handler"] = "nvidia"
        for name, labels in NODES.items():
            spec = {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}] if labels else []}
            objects.append(
                {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "spec": spec}
            )
        cluster.apply(yaml.safe_dump_all(objects))
        cluster.apply(Path(__file__).with_name("monitoring-crds.yaml").read_text())
        cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
        yield cluster


@pytest.fixture
def namespace(cluster):
    """A new namespace with the labels of namespace.yaml."""
    name = f"test-{next(_numbers)}"
    cluster.apply((MANIFESTS / "namespace.yaml").read_text().replace("name: gpuroom", f"name: {name}"))
    return name


def install(cluster, namespace, *arguments, **options):
    return cluster.helm("upgrade", "--install", "gpuroom", CHART, "-n", namespace, IMAGE, *arguments, **options)


def pods(cluster, namespace, container):
    return [pod for pod in cluster.get(namespace, "pods").values() if pod["spec"]["containers"][0]["name"] == container]


def node_of(pod):
    """The DaemonSet controller names a pod's node in an affinity, for the scheduler."""
    (term,) = pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][
        "nodeSelectorTerms"
    ]
    return term["matchFields"][0]["values"][0]


def await_agents(cluster, namespace, nodes):
    """Wait until exactly these nodes have one agent pod each. Returns the pods by node."""
    found = []

    def are_there():
        found[:] = pods(cluster, namespace, "agent")
        return sorted(map(node_of, found)) == sorted(nodes)

    with contextlib.suppress(AssertionError):
        eventually(are_there)
    assert sorted(map(node_of, found)) == sorted(nodes), cluster.kubectl("get", "events", "-n", namespace)
    return {node_of(pod): pod for pod in found}


def tokens(cluster, namespace):
    return cluster.get(namespace, "secrets")["Secret/gpuroom"]["data"]


def test_an_install_prints_what_the_docs_show(cluster, namespace):
    notes = install(cluster, namespace).partition("NOTES:\n")[2].replace(namespace, "gpuroom")
    assert notes.strip() in [block.strip() for block in code_blocks(PAGE, "text")]
    await_agents(cluster, namespace, GPU_NODES)


def test_the_examples_are_found():
    assert {"gke", "nri", "dra", "mig", "monitoring", "replicas", "alerts"} <= set(EXAMPLES)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_of_the_docs_is_accepted_and_its_pods_are_created(cluster, namespace, name):
    values = EXAMPLES[name]
    if name == "dra":
        (label,) = re.findall(r"kubectl label namespace gpuroom (resource\S+)", PAGE)
        assert "admin" in install(cluster, namespace, values=values, succeeds=False)
        cluster.kubectl("label", "namespace", namespace, label)
    install(cluster, namespace, values=values)
    # A client-side apply copies each object into an annotation, and the size of annotations is limited.
    cluster.apply(cluster.helm("get", "manifest", "gpuroom", "-n", namespace), "--dry-run=server")

    agents = await_agents(cluster, namespace, ["gke"] if name == "gke" else GPU_NODES)
    eventually(lambda: len(pods(cluster, namespace, "server")) == values.get("server", {}).get("replicas", 1))
    for pod in agents.values():
        spec, (container,) = pod["spec"], pod["spec"]["containers"]
        assert ("runtimeClassName" in spec) == (name not in ("gke", "nri", "dra"))
        assert container["securityContext"].get("privileged", False) == (name in ("gke", "mig"))
        assert ("claims" in container["resources"]) == (name == "dra")
        assert (f"nvidia.cdi.k8s.io/container.{container['name']}" in pod["metadata"].get("annotations", {})) == (
            name == "nri"
        )


def test_the_other_values_are_accepted(cluster, namespace):
    cluster.kubectl("create", "priorityclass", "monitoring", "--value=1000")
    pod = {
        "env": [{"name": "TZ", "value": "UTC"}],
        "podAnnotations": {"team": "a"},
        "tolerations": [{"operator": "Exists"}],
    }
    server = {
        "serviceType": "NodePort",
        "nodeSelector": {"disk": "ssd"},
        "storage": {"size": "1Gi", "className": "ssd"},
    }
    agent = {"leaveForGpuOperator": False, "runtimeClassName": "", "priorityClassName": "monitoring"}
    dashboards = {"enabled": True, "namespace": "default", "labels": {"board": "1"}, "annotations": {"folder": "GPUs"}}
    values = {
        "image": {"pullSecrets": ["login"]},
        "server": pod | server,
        "agent": pod | agent,
        "dashboards": dashboards,
    }
    install(cluster, namespace, values=values)
    cluster.apply(cluster.helm("get", "manifest", "gpuroom", "-n", namespace), "--dry-run=server")

    await_agents(cluster, namespace, GPU_NODES)
    assert list(cluster.get(namespace, "daemonsets")) == ["DaemonSet/gpuroom-agent"]
    assert len(cluster.kubectl("get", "configmaps", "-l", "board=1,!grafana_dashboard", "-o", "name").split()) == 4


def test_the_tokens_and_the_volume_survive_upgrades_and_a_reinstall(cluster, namespace):
    def kept():
        volume = cluster.get(namespace, "pvc")["PersistentVolumeClaim/gpuroom-server"]["metadata"]
        return tokens(cluster, namespace), volume["uid"], volume.get("deletionTimestamp")

    install(cluster, namespace)
    assert len(set(tokens(cluster, namespace).values())) == 3
    webhook = json.dumps({"stringData": {"GPUROOM_WEBHOOK": "https://hooks.example.org/gpus"}})
    cluster.kubectl("patch", "secret", "gpuroom", "-n", namespace, "-p", webhook)
    before = kept()

    for values in (EXAMPLES["replicas"], {"image": {"tag": "newer"}}):
        install(cluster, namespace, values=values)
        assert kept() == before
    cluster.helm("uninstall", "gpuroom", "-n", namespace)
    assert cluster.get(namespace, "deployments,daemonsets,services") == {}
    install(cluster, namespace)
    assert kept() == before


@contextlib.contextmanager
def relabelled(cluster, changes):
    """Set one of the Operator's labels on each of these nodes, and restore it afterwards."""
    try:
        for node, (label, value) in changes.items():
            cluster.kubectl("label", "node", node, f"{DEPLOY}.{label}={value}", "--overwrite")
        yield
    finally:
        for node, (label, _) in changes.items():
            patch = {"metadata": {"labels": {f"{DEPLOY}.{label}": NODES[node].get(f"{DEPLOY}.{label}")}}}
            cluster.kubectl("patch", "node", node, "-p", json.dumps(patch))


def schedule_agents(cluster, namespace):
    """Do the scheduler's work, because the controller reacts to a node's labels only for the pods that are on it."""
    agents = await_agents(cluster, namespace, GPU_NODES)
    bindings = [
        {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": pod["metadata"]["name"]}, "target": {"name": node}}
        for node, pod in agents.items()
        if "nodeName" not in pod["spec"]
    ]
    cluster.kubectl("create", "-n", namespace, "-f", "-", text=yaml.safe_dump_all(bindings))
    return agents


def end_agents(cluster, namespace, nodes):
    """Wait until the controller has told the agents of exactly these nodes to stop. Then do the kubelet's work."""

    def stopping():
        found = [pod for pod in pods(cluster, namespace, "agent") if "deletionTimestamp" in pod["metadata"]]
        return sorted(map(node_of, found)) == sorted(nodes) and [pod["metadata"]["name"] for pod in found]

    cluster.kubectl("delete", "pods", "-n", namespace, "--force", "--wait=false", *eventually(stopping))


def test_the_agent_leaves_a_node_while_the_operator_pauses_it(cluster, namespace):
    install(cluster, namespace)
    labels = {"new-operator": "client", "old-operator": "device-plugin", "dra-operator": "dra-validator"}
    for value in ("paused-for-driver-upgrade", "paused-for-mig-change"):
        agents = schedule_agents(cluster, namespace)
        # The Operator waits only for the pods that have this key in their nodeSelector.
        assert [node for node in agents if f"{DEPLOY}.client" in agents[node]["spec"]["nodeSelector"]] == [
            "new-operator"
        ]
        with relabelled(cluster, {node: (label, value) for node, label in labels.items()}):
            end_agents(cluster, namespace, labels)
            await_agents(cluster, namespace, ["no-operator"])
    await_agents(cluster, namespace, GPU_NODES)


def test_a_node_changes_to_the_other_daemonset_when_its_operator_is_upgraded(cluster, namespace):
    install(cluster, namespace)
    before = schedule_agents(cluster, namespace)["old-operator"]
    with relabelled(cluster, {"old-operator": ("client", "true")}):
        end_agents(cluster, namespace, ["old-operator"])
        after = await_agents(cluster, namespace, GPU_NODES)["old-operator"]
    owners = [pod["metadata"]["ownerReferences"][0]["name"] for pod in (before, after)]
    assert owners == ["gpuroom-agent", "gpuroom-agent-operator"]


def test_an_install_warns_of_each_reason_why_no_pod_would_run(cluster, namespace):
    cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce-")
    values = {"existingSecret": "mine", "agent": {"nodeSelector": {"gpu": "yes"}, "runtimeClassName": "other"}}
    assert re.findall("WARNING: (.*)", install(cluster, namespace, values=values)) == [
        "No agent will run, because no node has gpu=yes.",
        'No agent will run, because the cluster has no RuntimeClass "other".',
        "Pod Security may refuse the agent, which needs hostPID and hostPath. To allow it, run:",
        f'The server will not start until you create the Secret "mine" in the namespace {namespace}.',
    ]


def test_the_restricted_level_admits_the_server_and_refuses_the_agent(cluster, namespace):
    cluster.kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/enforce-")
    assert "WARNING" not in install(cluster, namespace, values={"checkCluster": False})
    eventually(lambda: pods(cluster, namespace, "server"))
    eventually(lambda: 'violates PodSecurity "restricted' in cluster.kubectl("get", "events", "-n", namespace))
    assert pods(cluster, namespace, "agent") == []


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("hostPID", "hostPid", 'unknown field "spec.template.spec.hostPid"'),
        ("{name: tmp, mountPath", "{name: temp, mountPath", 'Not found: "temp"'),
    ],
)
def test_a_broken_manifest_is_refused(cluster, namespace, right, wrong, message):
    text = (MANIFESTS / "agent.yaml").read_text().replace('namespace: "gpuroom"', f"namespace: {namespace}")
    cluster.apply(text, "--dry-run=server")
    assert message in cluster.apply(text.replace(right, wrong), succeeds=False)


def test_the_released_manifests_are_upgraded_and_then_taken_over_by_helm(cluster, tmp_path):
    try:
        for name in ("kustomization.yaml", "namespace.yaml", "server.yaml", "agent.yaml"):
            (tmp_path / name).write_text(cluster.run("git", "show", f"{RELEASED_COMMIT}:deploy/kubernetes/{name}"))
    except AssertionError:
        skip_outside_ci(f"commit {RELEASED_COMMIT} is not in the git history; use a full clone")

    def identities():
        objects = cluster.get("gpuroom", "daemonsets,deployments,replicasets,services,pvc")
        return {name: each["metadata"]["uid"] for name, each in objects.items()}

    cluster.kubectl("apply", "-f", MANIFESTS / "namespace.yaml")
    cluster.run(MANIFESTS.parent / "make-secrets.sh", tmp_path / ".env")
    cluster.kubectl("-n", "gpuroom", "create", "secret", "generic", "gpuroom", f"--from-env-file={tmp_path / '.env'}")
    fresh = cluster.kubectl("apply", "--validate=strict", "-k", MANIFESTS, "--dry-run=server")
    assert fresh.count(" created ") == 5
    cluster.kubectl("apply", "--validate=strict", "-k", tmp_path)
    await_agents(cluster, "gpuroom", GPU_NODES)
    eventually(lambda: pods(cluster, "gpuroom", "server"))
    before, secret = identities(), tokens(cluster, "gpuroom")

    cluster.kubectl("apply", "--validate=strict", "-k", MANIFESTS)
    eventually(
        lambda: any(f"{DEPLOY}.client" in pod["spec"]["nodeSelector"] for pod in pods(cluster, "gpuroom", "agent"))
    )
    agents = await_agents(cluster, "gpuroom", GPU_NODES)
    assert {pod["spec"]["containers"][0]["image"] for pod in agents.values()} == {"registry.example.org/gpuroom:local"}
    after = identities()
    assert {name for name, _ in after.items() ^ before.items()} == {"DaemonSet/gpuroom-agent-operator"}

    assert "add --set existingSecret=gpuroom" in install(cluster, "gpuroom", "--take-ownership", succeeds=False)
    # Helm 4 applies on the server by default, which refuses to change the fields that kubectl has set.
    more = [] if cluster.helm("version", "--short").startswith("v3") else ["--server-side=false"]
    install(cluster, "gpuroom", "--take-ownership", *more, "--set=existingSecret=gpuroom")
    assert (identities(), tokens(cluster, "gpuroom")) == (after, secret)
    install(cluster, "gpuroom", "--set=existingSecret=gpuroom", "--set=image.tag=newer")
    server = cluster.get("gpuroom", "deployments")["Deployment/gpuroom-server"]
    assert server["spec"]["template"]["spec"]["containers"][0]["image"].endswith(":newer")
