"""The containers' commands run as plain processes, because no kubelet runs here."""

import base64
import re

import pytest

from docs.pages import PAGES
from support.fakenvml import Gpu
from support.http import request
from support.kubernetes import MANIFESTS, Tools, objects_in
from support.lab import TOKENS
from support.programs import eventually, free_port
from support.prometheus import relocated

OBJECTS = objects_in((MANIFESTS / "server.yaml").read_text() + (MANIFESTS / "agent.yaml").read_text())
WORKLOADS = ("Deployment/gpuroom-server", "DaemonSet/gpuroom-agent", "DaemonSet/gpuroom-agent-operator")
SECRET = {f"GPUROOM_{role.upper()}_TOKEN": token for role, token in TOKENS.items()}


def start(lab, workload, port, secrets, places=None):
    """Start the workload's container with its own arguments and variables, on loopback."""
    service = OBJECTS["Service/gpuroom"]
    address = "{name}.{namespace}.svc:{port}".format(**service["metadata"], port=service["spec"]["ports"][0]["port"])
    places = {"0.0.0.0": "127.0.0.1", "9478": port, address: f"127.0.0.1:{port}", "/var/lib": lab.folder} | (
        places or {}
    )

    def value_of(variable):
        match variable:
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                return secrets[name][key]
            case {"valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}:
                return "worker-7"
        return relocated(variable["value"], places)

    (container,) = workload["spec"]["template"]["spec"]["containers"]
    env = {}
    for source in container.get("envFrom", []):
        env |= secrets[source["secretRef"]["name"]]
    env |= {each["name"]: value_of(each) for each in container["env"]}
    lab.start(*(relocated(word, places) for word in container["args"]), env=env)
    return container


def gpus_at(port, token):
    return eventually(lambda: request("GET", f"http://127.0.0.1:{port}/api/v1/gpus", token=token).json["gpus"], 90)


def test_the_service_selects_the_server_and_the_agent_requests_no_gpu():
    selector = OBJECTS["Service/gpuroom"]["spec"]["selector"].items()
    pods = [OBJECTS[name]["spec"]["template"] for name in WORKLOADS]
    assert [selector <= pod["metadata"]["labels"].items() for pod in pods] == [True, False, False]
    for pod in (each["spec"] for each in pods):
        (container,) = pod["containers"]
        assert {mount["name"] for mount in container["volumeMounts"]} == {each["name"] for each in pod["volumes"]}
        assert "nvidia.com/gpu" not in str(container["resources"])


def test_the_two_daemonsets_differ_only_in_their_nodes():
    first, second = (OBJECTS[name]["spec"]["template"]["spec"] for name in WORKLOADS[1:])
    assert {key for key in first | second if first.get(key) != second.get(key)} == {"nodeSelector", "affinity"}


def test_the_containers_work_together_as_plain_processes(lab):
    port = free_port()
    lab.driver.set([Gpu(24576)])
    server, _ = (start(lab, OBJECTS[name], port, {"gpuroom": SECRET}) for name in WORKLOADS[:2])

    (gpu,) = gpus_at(port, TOKENS["user"])
    assert gpu["node"] == "worker-7"
    probes = [server[f"{kind}Probe"]["httpGet"]["path"] for kind in ("startup", "liveness", "readiness")]
    statuses = [request("GET", f"http://127.0.0.1:{port}{path}").status for path in (*probes, "/metrics")]
    assert statuses == [200, 200, 200, 401]


def test_the_documented_drain_works_with_the_variables_of_the_servers_container(lab):
    port = free_port()
    lab.driver.set([Gpu(24576)])
    server, _ = (start(lab, OBJECTS[name], port, {"gpuroom": SECRET}) for name in WORKLOADS[:2])
    gpus_at(port, TOKENS["user"])
    env = SECRET | {each["name"]: relocated(each["value"], {"/var/lib": lab.folder}) for each in server["env"]}
    env["GPUROOM_URL"] = f"http://127.0.0.1:{port}"  # in the container, the default address is right

    release, undo = re.findall(r"exec deployment/gpuroom-server -- gpuroom (.*)", PAGES["docs/deployment.md"])
    for command, is_released in ((release, True), (undo, False)):
        result = lab.run(*command.replace("gpu7", "worker-7").split(), env=env)
        assert result.returncode == 0, result.stderr
        eventually(lambda wanted=is_released: (gpus_at(port, TOKENS["user"])[0]["used_bytes"] is None) == wanted)


def test_two_replicas_work_with_the_charts_tokens_and_config_and_can_be_scraped(lab, postgres):
    config = "[server]\nhide_commands = true\n"
    server = {"replicas": 2, "postgres": {"existingSecret": "database", "key": "uri"}, "config": config}
    objects = Tools(lab.folder).render(values={"server": server, "serviceMonitor": {"enabled": True}})
    secrets = {"database": {"uri": postgres.new_database()}} | {
        name: {key: base64.b64decode(value).decode() for key, value in objects[f"Secret/{name}"]["data"].items()}
        for name in ("gpuroom", "gpuroom-config")
    }
    (lab.folder / "config.toml").write_text(secrets["gpuroom-config"]["config.toml"])
    lab.driver.set([Gpu(24576)])
    first, second = free_port(), free_port()
    for port in (first, second):
        places = {"/etc/gpuroom-server": lab.folder, "/var/lib": lab.folder / str(port)}
        start(lab, objects[WORKLOADS[0]], port, secrets, places)
    start(lab, objects[WORKLOADS[2]], first, secrets)

    monitor, service = objects["ServiceMonitor/gpuroom"]["spec"], objects["Service/gpuroom"]
    (endpoint,) = monitor["endpoints"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert endpoint["port"] == service["spec"]["ports"][0]["name"]
    credentials = endpoint["authorization"]["credentials"]
    token = secrets[credentials["name"]][credentials["key"]]
    assert [gpu["node"] for gpu in gpus_at(second, token)] == ["worker-7"]
    url = f"http://127.0.0.1:{second}{endpoint['path']}"
    assert eventually(lambda: 'gpuroom_gpu_memory_used_bytes{node="worker-7"' in request("GET", url, token=token).text)


@pytest.mark.parametrize("last", ["driver/lib64/libnvidia-ml.so.1", "dev/nvidiactl"])
def test_an_agent_with_the_hosts_driver_folder_waits_for_the_library_and_the_device(lab, last):
    workload = Tools(lab.folder).render("--set=agent.driver=hostFolder")[WORKLOADS[1]]
    (container,) = workload["spec"]["template"]["spec"]["initContainers"]
    host = lab.folder / "host"
    for name in ("driver/lib64/libnvidia-ml.so.1", "dev/nvidiactl"):
        (host / name).parent.mkdir(parents=True)
        if name != last:
            (host / name).touch()
    places = {"/usr/local/nvidia": host / "driver", "/host/dev": host / "dev"}
    assert set(places) == {mount["mountPath"] for mount in container["volumeMounts"]}

    waiter = lab.spawn(*(relocated(word, places) for word in container["command"]))
    eventually(lambda: f"{last} does not exist yet" in waiter.log.read_text())
    assert waiter.poll() is None
    (host / last).touch()
    assert waiter.wait(30) == 0
