"""Helm, and a real Kubernetes control plane on loopback. It has no scheduler and no kubelet, so no container starts."""

import json
import os
import secrets
import subprocess

import trustme
import yaml

from support.programs import eventually, free_port, need
from support.prometheus import REPOSITORY

CHART = REPOSITORY / "deploy/helm/gpuroom"
MANIFESTS = REPOSITORY / "deploy/kubernetes"
IMAGE = "--set=image.repository=registry.example.org/gpuroom"


def objects_in(text):
    """The objects of a YAML stream, by "Kind/name"."""
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in yaml.safe_load_all(text) if each}


class Tools:
    """Runs helm and kubectl with a home and a kubeconfig in `folder`, so they never reach a developer's cluster."""

    def __init__(self, folder):
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "KUBECONFIG": str(folder / "kubeconfig")}

    def run(self, program, *arguments, text="", succeeds=True):
        """Returns the command's output, or its error message if it is expected to fail."""
        command = [need(str(program)), *map(str, arguments)]
        result = subprocess.run(command, input=text, env=self.env, cwd=REPOSITORY, text=True, capture_output=True)
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        return result.stdout if succeeds else result.stderr

    def helm(self, *arguments, values=None, **options):
        more = ["--values=-"] if values else []
        return self.run("helm", *arguments, *more, text=json.dumps(values), **options)

    def render(self, *arguments, chart=CHART, values=None):
        return objects_in(self.helm("template", "gpuroom", chart, "-n", "gpuroom", IMAGE, *arguments, values=values))


class Cluster(Tools):
    """A namespace without a Pod Security label has the level `restricted`."""

    def __init__(self, folder):
        super().__init__(folder)
        self._processes = {}

    def start(self):
        for program in ("etcd", "kube-apiserver", "kube-controller-manager", "kubectl", "helm"):
            need(program)
        store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
        self._write_settings(port)
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={store}",
            f"--advertise-client-urls={store}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
        )
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={store}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",  # the default refuses a loopback address
            f"--secure-port={port}",
            "--tls-cert-file=server.pem",
            "--tls-private-key-file=key.pem",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            "--service-account-key-file=key.pem",
            "--service-account-signing-key-file=key.pem",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--allow-privileged",
            "--admission-control-config-file=admission.json",
            # No kubelet reports a node as ready, so this plugin would keep every pod off every node.
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        eventually(self._is_ready, 120)
        self._spawn(
            "kube-controller-manager",
            "--kubeconfig=kubeconfig",
            "--secure-port=0",
            "--leader-elect=false",
            "--controllers=daemonset,deployment,replicaset,serviceaccount",
            "--kube-api-qps=200",
        )

    def _write_settings(self, port):
        authority, token = trustme.CA(), secrets.token_hex()
        certificate = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(self.folder / "ca.pem")
        certificate.cert_chain_pems[0].write_to_path(self.folder / "server.pem")
        certificate.private_key_pem.write_to_path(self.folder / "key.pem")
        address = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": address}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        pod_security = {
            "apiVersion": "pod-security.admission.config.k8s.io/v1",
            "kind": "PodSecurityConfiguration",
            "defaults": {"enforce": "restricted"},
        }
        admission = {
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{"name": "PodSecurity", "configuration": pod_security}],
        }
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        (self.folder / "admission.json").write_text(json.dumps(admission))
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(kubeconfig))

    def _spawn(self, program, *arguments):
        with (self.folder / f"{program}.log").open("wb") as log:
            self._processes[program] = subprocess.Popen(
                [need(program), *arguments], cwd=self.folder, env=self.env, stdout=log, stderr=log
            )

    def _is_ready(self):
        for program, process in self._processes.items():
            assert process.poll() is None, (self.folder / f"{program}.log").read_text()
        command = [need("kubectl"), "get", "--raw=/readyz"]
        return subprocess.run(command, env=self.env, capture_output=True).returncode == 0

    def close(self):
        for process in reversed(self._processes.values()):
            process.kill()
            process.wait()

    def kubectl(self, *arguments, **options):
        return self.run("kubectl", *arguments, **options)

    def apply(self, text, *arguments, **options):
        return self.kubectl("apply", "--validate=strict", "-f", "-", *arguments, text=text, **options)

    def get(self, namespace, kinds):
        """The objects of these kinds, by "Kind/name"."""
        items = json.loads(self.kubectl("get", kinds, "-n", namespace, "-o", "json"))["items"]
        return {f"{each['kind']}/{each['metadata']['name']}": each for each in items}
