"""What Helm makes of the chart, without a cluster."""

import json
import shutil

import pytest
import yaml

from support.kubernetes import CHART, IMAGE, MANIFESTS, Tools
from support.programs import need
from support.prometheus import REPOSITORY


@pytest.fixture
def tools(tmp_path):
    need("helm")
    return Tools(tmp_path)


def test_the_plain_manifests_are_up_to_date(tools, tmp_path):
    (folder := tmp_path / "manifests").mkdir()
    tools.run(REPOSITORY / "deploy/make-manifests.sh", folder)
    made = {path.name: path.read_text() for path in folder.iterdir()}
    assert made == {name: (MANIFESTS / name).read_text() for name in made}, "Run `make manifests`."
    listed = yaml.safe_load((MANIFESTS / "kustomization.yaml").read_text())["resources"]
    assert {*made, "namespace.yaml"} == set(listed) == {p.name for p in MANIFESTS.iterdir()} - {"kustomization.yaml"}


def test_the_packaged_chart_passes_lint_and_holds_the_dashboards_and_rules(tools, tmp_path):
    tools.helm("package", CHART, "--destination", tmp_path)
    (package,) = tmp_path.glob("gpuroom-*.tgz")
    values = {"dashboards": {"enabled": True}, "prometheusRule": {"enabled": True}}
    assert "0 chart(s) failed" in tools.helm("lint", "--strict", package, IMAGE, values=values)

    objects = tools.render(chart=package, values=values)
    maps = [each["data"] for each in objects.values() if each["kind"] == "ConfigMap"]
    sources = {path.name: json.loads(path.read_text()) for path in (REPOSITORY / "dashboards/grafana").iterdir()}
    assert {name: json.loads(text) for data in maps for name, text in data.items()} == sources
    rules = yaml.safe_load((REPOSITORY / "dashboards/prometheus/rules.yml").read_text())
    assert objects["PrometheusRule/gpuroom"]["spec"] == rules


@pytest.mark.parametrize("part", ["dashboards", "prometheusRule"])
def test_a_checkout_without_symbolic_links_is_refused(tools, tmp_path, part):
    """Where git cannot make a link, it writes a file that holds the link's target."""
    chart = shutil.copytree(CHART, tmp_path / "chart", symlinks=True)
    for link in list((chart / "files").iterdir()):
        target = link.readlink()
        link.unlink()
        link.write_text(str(target))
    message = tools.helm("template", chart, IMAGE, f"--set={part}.enabled=true", succeeds=False)
    assert "is no longer a symbolic link" in message


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("image.repository=", "There is no published image"),
        ("server.replicas=2", "SQLite allows only one server"),
        ("servicemonitor.enabled=true", "'servicemonitor' not allowed"),
        ("agent.nodeSelecter.gpu=yes", "at '/agent': additional properties 'nodeSelecter' not allowed"),
        ("server.resources.request.cpu=1", "'request' not allowed"),
        ("agent.driver=gke", "'runtimeClass', 'nri', 'dra', 'hostFolder'"),
        ("agent.nodeSelector.gpu=true", "want string"),
        (r"agent.nodeSelector.nvidia\.com/gpu\.deploy\.client=yes", "The chart already uses that label"),
    ],
)
def test_a_wrong_value_is_refused_with_its_cause(tools, setting, message):
    assert message in tools.helm("template", CHART, IMAGE, "--set", setting, succeeds=False)


def test_the_schema_has_exactly_the_keys_of_the_values_file():
    def compare(schema, values):
        assert (set(schema["properties"]) - {"global"}, schema["additionalProperties"]) == (set(values), False)
        for name, part in schema["properties"].items():
            if "properties" in part:
                compare(part, values[name])

    compare(json.loads((CHART / "values.schema.json").read_text()), yaml.safe_load((CHART / "values.yaml").read_text()))


@pytest.mark.parametrize("text", ["123", 'a: "b" #c\n{{ .Release.Name }}, }'])
def test_a_users_text_stays_text(tools, text):
    server = {"publicUrl": text, "podAnnotations": {"note": text}, "storage": {"className": text}}
    objects = tools.render(values={"existingSecret": text, "server": server, "agent": {"runtimeClassName": text}})
    pod = objects["Deployment/gpuroom-server"]["spec"]["template"]
    (container,) = pod["spec"]["containers"]
    assert {
        container["env"][1]["value"],
        container["envFrom"][0]["secretRef"]["name"],
        pod["metadata"]["annotations"]["note"],
        objects["PersistentVolumeClaim/gpuroom-server"]["spec"]["storageClassName"],
        objects["DaemonSet/gpuroom-agent"]["spec"]["template"]["spec"]["runtimeClassName"],
    } == {text}


def test_a_changed_config_changes_the_servers_pod_so_that_it_restarts(tools):
    first, second = (
        tools.render(values={"server": {"config": f'[alerts]\nnear_oom = "{level}"'}})["Deployment/gpuroom-server"]
        for level in ("80%", "85%")
    )
    assert first["spec"]["template"] != second["spec"]["template"]


def test_kubernetes_before_1_30_gets_the_apparmor_annotation_instead_of_the_field(tools):
    pod = tools.render("--kube-version=1.29.8-gke.1")["DaemonSet/gpuroom-agent"]["spec"]["template"]
    assert pod["metadata"]["annotations"] == {"container.apparmor.security.beta.kubernetes.io/agent": "unconfined"}
    assert "appArmorProfile" not in pod["spec"]["containers"][0]["securityContext"]
