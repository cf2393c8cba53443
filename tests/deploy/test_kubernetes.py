"""No cluster runs here. The manifests are validated, and their containers' commands run as plain processes."""

import pytest
import yaml
from kubernetes_validate import ValidationError, validate

from support.fakenvml import Gpu
from support.http import request
from support.lab import TOKENS
from support.programs import eventually, free_port
from support.prometheus import REPOSITORY, relocated

FOLDER = REPOSITORY / "deploy/kubernetes"
FILES = yaml.safe_load((FOLDER / "kustomization.yaml").read_text())["resources"]
OBJECTS = {each["kind"]: each for name in FILES for each in yaml.safe_load_all((FOLDER / name).read_text())}
SERVER, AGENT = (OBJECTS[kind]["spec"]["template"] for kind in ("Deployment", "DaemonSet"))
VERSION = "1.34"


def test_every_manifest_is_valid_and_a_misspelt_key_would_not_be():
    assert sorted(path.name for path in FOLDER.iterdir()) == sorted([*FILES, "kustomization.yaml"])
    for each in OBJECTS.values():
        validate(each, VERSION, strict=True)
    misspelt = yaml.safe_load((FOLDER / "agent.yaml").read_text().replace("hostPID", "hostPid"))
    with pytest.raises(ValidationError):
        validate(misspelt, VERSION, strict=True)


def test_the_service_selects_the_server_and_the_agent_requests_no_gpu():
    selector = OBJECTS["Service"]["spec"]["selector"].items()
    assert [selector <= pod["metadata"]["labels"].items() for pod in (SERVER, AGENT)] == [True, False]
    for pod in (SERVER["spec"], AGENT["spec"]):
        (container,) = pod["containers"]
        assert {mount["name"] for mount in container["volumeMounts"]} == {each["name"] for each in pod["volumes"]}
        assert "nvidia.com/gpu" not in str(container["resources"])


def test_the_containers_work_together_as_plain_processes(lab):
    port, service = free_port(), OBJECTS["Service"]
    address = "{name}.{namespace}.svc:{port}".format(**service["metadata"], port=service["spec"]["ports"][0]["port"])
    places = {"0.0.0.0": "127.0.0.1", "9478": port, address: f"127.0.0.1:{port}", "/var/lib": lab.folder}
    secret = {f"GPUROOM_{role.upper()}_TOKEN": token for role, token in TOKENS.items()}

    def value_of(variable):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"key": key}}}:
                return secret[key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}:
                return "worker-7"
        return relocated(variable["value"], places)

    lab.driver.set([Gpu(24576)])
    server, agent = (pod["spec"]["containers"][0] for pod in (SERVER, AGENT))
    for container in (server, agent):
        env = (secret if "envFrom" in container else {}) | {each["name"]: value_of(each) for each in container["env"]}
        lab.start(*(relocated(word, places) for word in container["args"]), env=env)

    url = f"http://127.0.0.1:{port}"
    (gpu,) = eventually(lambda: request("GET", f"{url}/api/v1/gpus", token=TOKENS["user"]).json["gpus"], 90)
    assert gpu["node"] == "worker-7"
    probes = [server[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
    assert [request("GET", url + path).status for path in (*probes, "/metrics")] == [200, 200, 200, 401]
