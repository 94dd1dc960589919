"""Our chart on a real kubelet, with runner pods made from the overlays as ARC would make them."""

import contextlib
import ctypes
import json
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from sim.node import Node
from support.kubelet import NODE, SERVICE_PORT, cgroup_homes
from support.real_runner import SERVICE, RealRunner
from support.rig import BUILD, SOURCE, Client
from support.services import KUBE, is_listening
from support.waiting import wait_until

CLONE_NEWNET = 0x40000000
HEALTH_SOCKET = "var/lib/amd-metrics-exporter/amdgpu_device_metrics_exporter_grpc.socket"


@contextlib.contextmanager
def in_network(theirs):
    with open("/proc/thread-self/ns/net") as own:
        assert ctypes.CDLL(None).setns(theirs.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            ctypes.CDLL(None).setns(own.fileno(), CLONE_NEWNET)


def attach(folder, values):
    """Renders packaging/attach over a fleet's values for ARC's chart."""
    (path := folder / "fleet.json").write_text(json.dumps(
        {"runnerHealth": {"image": {"repository": "runner-health"}}, **values}))
    return subprocess.run([KUBE / "helm", "template", SOURCE / "packaging/attach", "-f", path],
                          capture_output=True, text=True)


def pid_on_node(pid):
    """As the daemon sees it."""
    return int(Path(f"/proc/{pid}/status").read_text().split("NSpid:")[1].split()[1])


class Pod(RealRunner):
    def __init__(self, site, name, spec, namespace="arc-runners", owned=True):
        self.site, self.name, self.namespace, self.port = site, name, namespace, SERVICE_PORT
        self.logs = site.rig.folder / f"{name}-logs"
        metadata = {"name": name, "namespace": namespace}
        if owned:
            owner = site.cluster.create({"apiVersion": "actions.github.com/v1alpha1",
                                         "kind": "EphemeralRunner", "metadata": metadata})
            metadata["ownerReferences"] = [{**{key: owner[key] for key in ("apiVersion", "kind")},
                                            "name": name, "uid": owner["metadata"]["uid"]}]
        self.uid = site.cluster.create({
            "apiVersion": "v1", "kind": "Pod", "metadata": {**metadata, **spec.get("metadata", {})},
            "spec": {**spec["spec"], "restartPolicy": "Never", "terminationGracePeriodSeconds": 1},
        })["metadata"]["uid"]

    def phase(self):
        return self.site.cluster.run(f"get pod -n {self.namespace} {self.name} --ignore-not-found "
                                     "-o jsonpath={.status.phase}") or "Gone"

    def until(self, *phases):
        wait_until(lambda: self.phase() in phases, 90, lambda: self.site.cluster.run(
            f"describe pod -n {self.namespace} {self.name}")[-2500:], 0.3)
        return self

    def find_process(self, name):
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if (process / "comm").read_text() == f"{name}\n" and self.uid in (
                        process / "cgroup").read_text():
                    return int(process.name)
        return None

    def connect(self):
        """Starts the mock service on its loopback, and waits until its runner asks for a job."""
        self.network = self.site.rig.cleanups.enter_context(
            open(f"/proc/{self.until('Running').find_process('sleep')}/ns/net"))
        with in_network(self.network):
            self.site.rig.spawn(sys.executable, SERVICE, "--port", SERVICE_PORT, "serve", self.logs,
                                "--eager", stdout=subprocess.DEVNULL)
            wait_until(lambda: is_listening(SERVICE_PORT))
        self.until_event("poll")
        return self

    def control(self, *arguments):
        with in_network(self.network):
            return super().control(*arguments)


class Site(Client):
    """One installation of the chart, on a simulated node of its own."""

    def __init__(self, rig, cluster):
        super().__init__(cluster.host / "run/runner-health/api.sock")
        self.rig, self.cluster, self.sysroot = rig, cluster, cluster.bed / rig.folder.name
        rig.cleanups.callback(self.uninstall)

    def helm(self, *arguments):
        subprocess.run([KUBE / "helm", "--kubeconfig", self.cluster.config, "-n", "runner-health",
                        *arguments], check=True, stdout=subprocess.DEVNULL,
                       env={"HOME": str(self.rig.folder)})

    def install(self, kind="mi300x", count=8, config="", **values):
        self.node = Node(self.sysroot, kind, count)
        shutil.copy(BUILD / "tests/shim.so", self.sysroot)
        (path := self.rig.folder / "values.json").write_text(json.dumps({
            "mode": "enforce", "config": f"[daemon]\ninterval = 1s\n{config}", **values, "extra": {
                "args": ["--sysroot", "/sim"],
                "env": [{"name": "LD_PRELOAD", "value": "/sim/shim.so"},
                        {"name": "SIM_SYSROOT", "value": "/sim"}],
                "volumeMounts": [{"name": "sim", "mountPath": "/sim"}],
                "volumes": [{"name": "sim", "hostPath": {"path": str(self.sysroot)}}]}}))
        self.helm("install", "runner-health", SOURCE / "packaging/helm",
                  "--create-namespace", "-f", path)
        self.plugin = self.start_plugin()
        wait_until(self.answers, 90, lambda: self.cluster.run("describe pods -n runner-health"))
        self.until_allocatable(count * self.node.kind.partitions)
        return self.node

    def start_plugin(self):
        folder = self.cluster.host / "var/lib/kubelet/device-plugins"
        # A socket's path has at most 107 bytes.
        (self.rig.folder / "health").symlink_to(self.cluster.host / HEALTH_SOCKET)
        return self.rig.spawn(sys.executable, "-m", "sim.device_plugin", "serve",
                              self.rig.folder / "health", self.sysroot, folder)

    def start_exporter(self):
        exporter = self.rig.spawn(sys.executable, "-m", "sim.device_plugin", "export",
                                  self.cluster.host / HEALTH_SOCKET, stdout=subprocess.PIPE)
        assert exporter.stdout.readline() == b"serving\n"
        return exporter

    def uninstall(self):
        print(self.cluster.run("logs -n runner-health ds/runner-health --tail 60", check=False))
        self.cluster.run("delete ephemeralrunners -A --all")
        self.helm("uninstall", "runner-health", "--no-hooks", "--ignore-not-found")
        self.cluster.run("delete pods,leases -n runner-health --all")
        self.cluster.run("delete pods -A --all")
        self.cluster.run(f"taint node {NODE} runner-health/unhealthy-", check=False)
        shutil.rmtree(self.cluster.bed / "root/var/lib/runner-health", ignore_errors=True)
        for path in self.socket.parent.iterdir():
            path.unlink()

    def node_object(self):
        return self.cluster.get(f"/api/v1/nodes/{NODE}")

    def until_allocatable(self, count):
        def allocatable():
            return self.node_object()["status"]["allocatable"].get("amd.com/gpu")
        wait_until(lambda: allocatable() == str(count), 60,
                   lambda: (allocatable(), self.status().troubles()), 0.2)

    def is_tainted(self):
        return "runner-health/unhealthy" in str(self.node_object()["spec"])

    def add_runner(self, name, overlay="arc-values-no-docker", gpus=2, change=id, **options):
        text = (SOURCE / f"packaging/kubernetes/{overlay}.yaml").read_text()
        template = yaml.safe_load(text.replace("actions-runner:latest", "actions-runner:1")
                                  .replace("amd.com/gpu: 2", f"amd.com/gpu: {gpus}"))["template"]
        change(template["spec"])
        return Pod(self, name, template, **options)

    def add_neighbour(self, name, gpus):
        """A pod that is no runner. Returns it, with the pid of its one process."""
        pod = Pod(self, name, {"spec": {"containers": [{
            "name": "work", "image": "docker:dind", "command": ["tail", "-f", "/dev/null"],
            "resources": {"limits": {"amd.com/gpu": gpus}}}]}}, "default", owned=False)
        return pod, pid_on_node(pod.until("Running").find_process("tail"))

    def escape_cgroup(self):
        """One that names a container and no pod."""
        return f"{cgroup_homes(self.cluster.rig.folder.name)[0]}/docker/{'e' * 64}"

    def gpus_of(self, pod):
        name = f"{pod.namespace}/{pod.name}"
        report = self.until(lambda report: name in str(report["gpus"]))
        held = [gpu["address"] for gpu in report["gpus"] if name in gpu["pods"]]
        return [gpu for gpu in self.node.gpus if gpu.address in held]
