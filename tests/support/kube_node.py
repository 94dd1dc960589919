"""A Node on a real API server, for a daemon that runs outside any pod with the shipped RBAC."""

import subprocess

import yaml

from sim.runner import Runner
from support.pod import Pod
from support.rig import SOURCE
from support.waiting import wait_until

OURS, THEIRS = "runner-health/unhealthy", {"key": "theirs", "value": "x", "effect": "NoSchedule"}


class Requester:
    """Steers a node by its annotations. A subclass has `cluster`, and the Node's `name`."""

    def annotations(self):
        found = self.cluster.get(f"/api/v1/nodes/{self.name}")["metadata"].get("annotations", {})
        return {key.split("/")[1]: value for key, value in found.items()
                if key.startswith("runner-health/")}

    def until_shown(self, key, words, timeout=30):
        def attempt():
            found = self.annotations()
            return words in found.get(key, "") and found
        return wait_until(attempt, timeout, self.annotations)

    def send(self, request):
        self.cluster.run(f"annotate node {self.name}", f"runner-health/request={request}",
                         "runner-health/result-")

    def ask(self, request, result="done"):
        self.send(request)
        return self.until_shown("result", result)["answer"]

    def messages(self, reason):
        events = self.cluster.get(f"/api/v1/events?fieldSelector=involvedObject.name={self.name}")
        return [event["message"] for event in events["items"] if event["reason"] == reason]


class KubeNode(Requester):
    def __init__(self, rig, cluster):
        self.cluster, self.name = cluster, rig.folder.name.replace("_", "0")
        cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.name},
                        "spec": {"taints": [THEIRS]},
                        "status": {"conditions": [{"type": "Ready", "status": "True"}]}})
        shipped = cluster.get("/api/v1/namespaces/runner-health/configmaps/runner-health")
        self.token = rig.folder / "token"
        self.token.touch(0o600)
        self.token.write_text(cluster.token())
        rig.configure(shipped["data"]["runner-health.conf"] +
                      f"listen =\n[daemon]\nmode = enforce\nrecover_samples = 1\n[kubernetes]\n"
                      f"health_socket =\nkubelet_socket = {rig.folder}/none\n"
                      f"node = {self.name}\nurl = {cluster.url}\nca_file = {cluster.ca}\n"
                      f"token_file = {self.token}")

    def until(self, reason, tainted):
        def attempt():
            node = self.cluster.get(f"/api/v1/nodes/{self.name}")
            self.taints = [taint["key"] for taint in node["spec"]["taints"]]
            self.conditions = {each["type"]: each for each in node["status"]["conditions"]}
            ours = self.conditions.get("RunnerHealthProblem", {})
            return ours.get("reason") == reason and (OURS in self.taints) == tainted and (ours or 1)
        condition = wait_until(attempt, 40, lambda: (self.taints, self.conditions))
        assert "theirs" in self.taints and self.conditions["Ready"]["status"] == "True"
        return condition

    def events(self):
        return [event["reason"] for event in self.cluster.get("/api/v1/events")["items"]
                if event["involvedObject"]["name"] == self.name]

    def add_pod(self, rig, name, gpus, job=None):
        name = f"{self.name}-{name}"
        metadata = {"name": name, "namespace": "arc-runners"}
        owner = self.cluster.create({
            "apiVersion": "actions.github.com/v1alpha1", "metadata": metadata,
            "kind": "EphemeralRunner", "status": {"jobId": job or ""}})
        values = yaml.safe_load((SOURCE / "packaging/kubernetes/arc-values.yaml").read_text())
        pod = self.cluster.create({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {**metadata, "labels": {
                "actions-ephemeral-runner": "True", "actions.github.com/scale-set-name": self.name},
                "ownerReferences": [{"apiVersion": owner["apiVersion"], "kind": owner["kind"],
                                     "name": name, "uid": owner["metadata"]["uid"]}]},
            "spec": {**values["template"]["spec"], "nodeName": self.name}})
        self.cluster.run(f"patch pod {name} -n arc-runners --subresource status -p",
                         '{"status": {"phase": "Running"}}')
        pod, runner = Pod(rig, gpus, pod["metadata"]["uid"]), Runner(rig.folder / name, name)
        rig.spawn("sh", "-c", pod.wrap("bin/Runner.Listener -c read", runner.directory),
                  stdin=subprocess.PIPE)
        return pod
