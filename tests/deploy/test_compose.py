"""No container engine runs here. Compose resolves the file, and its services' commands run as plain processes."""

import json
import os
import shlex
import stat
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from support.fakenvml import Gpu, Proc
from support.grafana import View
from support.http import request
from support.lab import GPUROOM
from support.programs import eventually, free_port, need
from support.prometheus import CONFIGS, REPOSITORY, Prometheus, copy_configs, relocated


def make_secrets(path):
    subprocess.run([REPOSITORY / "deploy/make-secrets.sh", path], check=True, capture_output=True)
    return dict(line.split("=", 1) for line in path.read_text().splitlines())


def resolve(env_file, *profiles):
    command = [need("docker-compose"), "--env-file", env_file, *(f"--profile={name}" for name in profiles)]
    options = {"cwd": REPOSITORY, "env": {"PATH": os.defpath, "HOME": str(env_file.parent)}, "text": True}
    return subprocess.run([*command, "config", "--format", "json"], capture_output=True, **options)


@pytest.fixture
def secrets(tmp_path):
    return make_secrets(tmp_path / "env")


@pytest.fixture
def project(tmp_path, secrets):
    result = resolve(tmp_path / "env", "gpu", "demo")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def host_path(service, path):
    """Where a path in the container is in the repository."""
    mount = next(each for each in service["volumes"] if Path(path).is_relative_to(each["target"]))
    return Path(mount["source"]) / Path(path).relative_to(mount["target"])


def test_secrets_are_random_private_and_never_replaced(tmp_path, secrets):
    (other := tmp_path / "other").write_text("POSTGRES_PASSWORD=\nGRAFANA_PASSWORD=chosen")
    mixed = make_secrets(other)
    assert (mixed["GRAFANA_PASSWORD"], len({*secrets.values(), *mixed.values()} - {""})) == ("chosen", 10)
    assert (make_secrets(other), stat.S_IMODE(other.stat().st_mode)) == (mixed, 0o600)


def test_no_secret_has_a_default(tmp_path, secrets):
    for missing in secrets:
        (tmp_path / "env").write_text("".join(f"{key}={value}\n" for key, value in secrets.items() if key != missing))
        result = resolve(tmp_path / "env")
        assert (result.returncode != 0, "run deploy/make-secrets.sh" in result.stderr) == (True, True), missing


def test_only_services_with_a_password_are_open_and_the_demo_is_isolated(project, secrets):
    services = project["services"]
    assert {name: service["profiles"] for name, service in services.items() if "profiles" in service} == {
        "agent": ["gpu"],
        "demo": ["demo"],
        "demo-prometheus": ["demo"],
    }
    ports = [(name, port.get("host_ip")) for name, service in services.items() for port in service.get("ports", ())]
    assert sorted(ports) == [("demo", "127.0.0.1"), ("grafana", None), ("server", None)]
    assert all("healthcheck" in service for service in services.values())

    def reach(*names):
        volumes = [each for name in names for each in services[name].get("volumes", ()) if each["type"] == "volume"]
        return {f"network {net}" for name in names for net in services[name]["networks"]} | {
            v["source"] for v in volumes
        }

    assert reach("demo", "demo-prometheus").isdisjoint(reach("server", "postgres", "prometheus", "agent"))
    assert not any(secret in json.dumps(services["demo"]) for secret in secrets.values())


def test_grafana_finds_its_dashboards_and_both_data_sources(project):
    services, grafana = project["services"], project["services"]["grafana"]

    def provisioned(kind):
        return yaml.safe_load(host_path(grafana, f"/etc/grafana/provisioning/{kind}/gpuroom.yml").read_text())

    (provider,) = provisioned("dashboards")["providers"]
    assert len(list(host_path(grafana, provider["options"]["path"]).glob("*.json"))) == 4
    assert host_path(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]).is_file()
    scraped = {}
    for source in provisioned("datasources")["datasources"]:
        prometheus = services[urlsplit(source["url"]).hostname]
        config = yaml.safe_load(host_path(prometheus, prometheus["command"][0].partition("=")[2]).read_text())
        (target,) = {job["static_configs"][0]["targets"][0] for job in config["scrape_configs"]}
        for neighbour in (grafana, services[target.partition(":")[0]]):
            assert prometheus["networks"].keys() & neighbour["networks"].keys()
        scraped[source["name"]] = target
    assert scraped == {"Cluster": "server:9478", "Demo (simulated)": "demo:9478"}


def test_the_services_work_together_as_plain_processes(lab, postgres, project, secrets):
    services, port, database = project["services"], free_port(), postgres.new_database()
    (token := lab.folder / "token").write_text(secrets[project["secrets"]["gpuroom_user_token"]["environment"]])
    places = {
        "0.0.0.0": "127.0.0.1",
        "9478": port,
        "server:9478": f"127.0.0.1:{port}",
        "postgresql://gpuroom@postgres:5432/gpuroom": database,
        "postgresql://gpuroom@127.0.0.1:5432/gpuroom": database,
        "/var/lib/gpuroom-agent": lab.folder / "agent",
        services["prometheus"]["secrets"][0]["target"]: token,
    }
    assert host_path(services["prometheus"], "/etc/prometheus/gpuroom") == CONFIGS
    places["/etc/prometheus/gpuroom"] = copy_configs(lab.folder / "configs", places)
    places["=/prometheus"] = f"={lab.folder / 'tsdb'}"
    programs = {"python": sys.executable, "gpuroom": GPUROOM, "pg_isready": need("pg_isready")}

    def command(name):
        return [relocated(word, places) for word in services[name]["command"]]

    def env(name):
        given = services[name]["environment"].items()
        # A random secret may contain the digits of the port.
        return {key: value if value in secrets.values() else relocated(value, places) for key, value in given}

    def is_healthy(name):
        _, program, *arguments = (relocated(word, places) for word in services[name]["healthcheck"]["test"])
        return lab.spawn(programs[program], *arguments, env=env(name)).wait(60) == 0

    lab.driver.set([Gpu(24576, [Proc(lab.job().pid, 9000)])])
    assert (is_healthy("postgres"), is_healthy("server")) == (True, False)
    prometheus = Prometheus(lab, *command("prometheus"))
    lab.start(*command("server"), env=env("server"))
    lab.start(*command("agent"), env=env("agent"))
    eventually(lambda: is_healthy("server"), 90)
    assert is_healthy("agent")

    assert request("GET", f"http://127.0.0.1:{port}/metrics").status == 401
    host = os.uname().nodename
    eventually(lambda: prometheus.values("node:gpuroom_gpu_memory_used_bytes:sum") == {host: 9000 * 2**20}, 60)
    eventually(lambda: prometheus.values("DCGM_FI_DEV_FB_USED", "instance") == {host: 9000})
    # If a busy server answers a scrape too late, the panel stays empty until the next scrape.
    assert eventually(lambda: View(prometheus, "gpuroom-node").shown("Data")) == {None: 0}

    invited = lab.run("invite", "n2", "--url", "http://gpus.example.org:9478", env=env("server"))
    assert request("GET", f"http://127.0.0.1:{port}/metrics", token=shlex.split(invited.stdout)[3]).status == 200
    assert list(lab.folder.rglob("gpuroom.db")) == []
