"""Real programs on loopback: Prism, the Kubernetes API server, and Prometheus."""

import base64
import json
import socket
import subprocess
import urllib.request
from urllib.parse import urlencode

from support.real_runner import CACHE
from support.rig import SOURCE
from support.waiting import wait_until

PRISM, KUBE, PROMETHEUS = CACHE / "prism", CACHE / "kubernetes/bin", CACHE / "prometheus/usr/bin"
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))
# All that we use of ARC's own definition.
EPHEMERAL_RUNNER = {
    "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
    "metadata": {"name": "ephemeralrunners.actions.github.com"},
    "spec": {"group": "actions.github.com", "scope": "Namespaced",
             "names": {"kind": "EphemeralRunner", "plural": "ephemeralrunners"},
             "versions": [{"name": "v1alpha1", "served": True, "storage": True, "schema": {
                 "openAPIV3Schema": {"type": "object",
                                     "x-kubernetes-preserve-unknown-fields": True}}}]}}


def has(name):
    return (CACHE / f"{name}.ready").exists()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_listening(port, address="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


def serve(rig, name, port, *command, address="127.0.0.1"):
    with open(rig.folder / f"{name}.log", "w") as log:
        rig.spawn(*command, stdout=log, stderr=log)
    wait_until(lambda: is_listening(port, address), 90, (rig.folder / f"{name}.log").read_text, 0.1)
    return f"http://127.0.0.1:{port}"


def start_prism(rig, upstream):
    """It refuses each request, and each reply, that GitHub's description does not allow."""
    port = free_port()
    return serve(rig, "prism", port, "node", PRISM / "node_modules/.bin/prism", "proxy", "-h",
                 "127.0.0.1", "-p", port, "--errors", PRISM / "cut.json", upstream)


class Prometheus:
    def __init__(self, rig, *targets):
        port, config = free_port(), rig.folder / "prometheus.yml"
        config.write_text(json.dumps({
            "global": {"scrape_interval": "200ms"},
            "scrape_configs": [{"job_name": "all", "static_configs": [{"targets": targets}]}]}))
        self.url = serve(rig, "prometheus", port, PROMETHEUS / "prometheus",
                         "--config.file", config,
                         "--web.listen-address", f"127.0.0.1:{port}", "--storage.tsdb.path",
                         rig.folder / "tsdb")

    def query(self, expression):
        try:
            query = urlencode({"query": expression})
            with DIRECT.open(f"{self.url}/api/v1/query?{query}") as reply:
                return json.load(reply)["data"]["result"]
        except urllib.error.HTTPError as error:
            assert error.code == 503, error.read()
            return []


class Cluster:
    """An API server. It has no kubelet and no controllers."""

    def __init__(self, rig, address="127.0.0.1", port=None):
        self.folder, port, store = rig.folder / "kube", port or free_port(), free_port()
        self.folder.mkdir()
        self.url, self.ca = f"https://{address}:{port}", self.folder / "apiserver.crt"
        key, tokens = self.folder / "accounts.key", self.folder / "tokens"
        subprocess.run(["openssl", "genrsa", "-out", key], check=True, capture_output=True)
        tokens.write_text("admin,admin,1,system:masters\n")
        etcd = f"http://127.0.0.1:{store}"
        serve(rig, "etcd", store, KUBE / "etcd", "--data-dir", self.folder / "etcd",
              "--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls",
              f"http://127.0.0.1:{free_port()}")
        serve(rig, "apiserver", port, KUBE / "kube-apiserver", f"--etcd-servers={etcd}",
              f"--bind-address={address}", f"--advertise-address={address}",
              f"--secure-port={port}", "--kubelet-preferred-address-types=InternalIP",
              "--endpoint-reconciler-type=none", f"--cert-dir={self.folder}", "--allow-privileged",
              f"--token-auth-file={tokens}", "--authorization-mode=RBAC",
              "--service-account-issuer=test", f"--service-account-key-file={key}",
              f"--service-account-signing-key-file={key}",
              "--service-cluster-ip-range=10.96.0.0/24", address=address)
        self.config = self.folder / "config"
        self.config.touch(0o600)
        self.config.write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{"name": "it", "cluster": {
                "server": self.url,
                "certificate-authority-data": base64.b64encode(self.ca.read_bytes()).decode()}}],
            "users": [{"name": "it", "user": {"token": "admin"}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}]}))
        wait_until(lambda: self.run("get --raw /readyz", check=False) == "ok", 90, pace=0.3)
        self.run("create namespace arc-runners")
        self.run("create serviceaccount default -n arc-runners")
        self.create(EPHEMERAL_RUNNER)

    def apply_manifests(self):
        for name in "rbac", "daemonset":
            self.run(f"apply --warnings-as-errors -f {SOURCE}/packaging/kubernetes/{name}.yaml")

    def run(self, words, *more, check=True, stdin=None):
        result = subprocess.run(
            [KUBE / "kubectl", "--kubeconfig", self.config, f"--cache-dir={self.folder}/cache",
             *words.split(), *more],
            capture_output=True, text=True, input=stdin, env={})
        assert not check or result.returncode == 0, result.stderr
        return result.stdout

    def get(self, path):
        return json.loads(self.run(f"get --raw {path}"))

    def create(self, manifest):
        return json.loads(self.run("create -o json -f -", stdin=json.dumps(manifest)))

    def token(self, account="runner-health", namespace="runner-health"):
        return self.run(f"create token {account} -n {namespace}").strip()
