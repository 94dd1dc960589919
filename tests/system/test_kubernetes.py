"""Against a real kube-apiserver with the shipped RBAC, and with runners in pods of their own."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request

import pytest
import yaml

from sim.node import GIB
from sim.runner import Runner
from sim.web import Web
from support.pod import Pod
from support.real_runner import RealRunner
from support.rig import SOURCE, Rig
from support.services import Cluster
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.xdist_group("kubernetes")]
OURS, THEIRS = "runner-health/unhealthy", {"key": "theirs", "value": "x", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def cluster():
    with Rig() as rig:
        (cluster := Cluster(rig)).apply_manifests()
        yield cluster


class KubeNode:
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


@pytest.fixture
def kube(rig, node, cluster):
    return KubeNode(rig, cluster)


@pytest.mark.kubernetes
def test_condition_events_and_taint_follow_the_node_and_leave_others_alone(rig, node, kube):
    rig.start_daemon()
    assert kube.until("Healthy", tainted=False)["status"] == "False"
    node.gpus[0].leak(50 * GIB)
    first = kube.until("Unhealthy", tainted=False)
    assert first["status"] == "True" and "gpu.memory: 0000:05:00.0" in first["message"]
    node.gpus[1].leak(50 * GIB)
    second = kube.until("Unhealthy", tainted=True)
    assert second["lastTransitionTime"] == first["lastTransitionTime"]

    rig.restart_daemon()
    rig.until(lambda report: len(report.findings("gpu.memory", "fail")) == 2)
    rig.stop_daemon()
    assert "RunnerNodeUntainted" not in kube.events() and "RunnerNodeHealthy" not in kube.events()
    for gpu in node.gpus:
        gpu.leak(0)
    rig.start_daemon()
    kube.until("Healthy", tainted=False)
    rig.cli("hold", "--reason", "firmware", expect=0)
    assert kube.until("Held", tainted=True)["message"] == "held: firmware"
    rig.configure("[daemon]\nmode = observe")
    rig.reload()
    rig.cli("hold", "--reason", "still", expect=0)
    kube.until("Held", tainted=True)
    rig.cli("release", expect=0)
    kube.until("Healthy", tainted=False)
    rig.configure("[kubernetes]\nenabled = no")
    rig.reload()
    kube.until(None, tainted=False)
    assert {"RunnerNodeUnhealthy", "RunnerNodeTainted", "RunnerNodeHealthy"} < set(kube.events())
    assert "we will try again" not in rig.log.read_text()


@pytest.mark.kubernetes
def test_full_disk_taints_the_node_though_it_has_a_pod(rig, node, kube):
    pod = kube.add_pod(rig, "idle", node.gpus[:1])
    rig.start_daemon()
    rig.until(lambda report: report.verdicts() == {pod.name: "healthy"})
    rig.configure("[disk]\nfail_below = 9000TiB")
    rig.reload()
    assert "disk.space" in kube.until("Unhealthy", tainted=True)["message"]


@pytest.mark.kubernetes
def test_conflict_is_retried_and_a_rotated_token_is_picked_up(rig, kube, cluster):
    def relay(request):
        if request.method == "PATCH" and b"taints" in request.body and not statuses.count(409):
            cluster.run(f"taint node {kube.name} late=x:NoSchedule")
        forwarded = urllib.request.Request(cluster.url + request.path, request.body or None,
                                           dict(request.headers), method=request.method)
        try:
            reply = opener.open(forwarded)
        except urllib.error.HTTPError as refusal:
            reply = refusal
        statuses.append(reply.status)
        return reply.status, reply.read()

    statuses, expired = [], "expired-token-of-the-pod"
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}),
        urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cluster.ca)))
    rig.configure(f"url = {Web(rig, relay).url}")
    kube.token.write_text(expired)
    rig.start_daemon()
    report = rig.until(lambda report: "answers 401" in str(report["problems"]))
    assert report["verdict"] == "healthy"
    kube.token.write_text(cluster.token())
    rig.cli("hold", expect=0)
    kube.until("Held", tainted=True)
    assert "late" in kube.taints and statuses.count(409) == 1
    assert expired not in rig.log.read_text() and kube.token.read_text() not in rig.log.read_text()


@pytest.mark.kubernetes
@pytest.mark.parametrize("right", ["list secrets -A", "delete pods -n arc-runners", "list nodes",
                                   "list pods -n default", "create events -n kube-system"])
def test_account_may_do_no_more_than_it_must(cluster, right):
    assert cluster.run(f"auth can-i {right} --as system:serviceaccount:runner-health:runner-health",
                       check=False).strip() == "no"


@pytest.mark.kubernetes
def test_idle_pod_on_a_failed_gpu_goes_through_arc_and_fleet_says_why(rig, node, kube, cluster):
    rig.configure("taint_gpus = 3")
    idle, _, _ = (kube.add_pod(rig, name, [node.gpus[number]], job) for number, (name, job) in
                  enumerate((("idle", None), ("assigned", "17"), ("well", None))))
    rig.start_daemon()
    rig.until(lambda report: list(report.verdicts().values()) == ["healthy"] * 3)
    for gpu in node.gpus[:2]:
        gpu.set_ras(ue=1)
    wait_until(lambda: "RunnerPodRemoved" in kube.events(), 40)
    rig.until(lambda report: list(report.verdicts().values()).count("unhealthy") == 2)
    assert rig.status().runner(idle.name)["pod"] == idle.uid

    cluster.run("create serviceaccount viewer")
    cluster.run("create clusterrolebinding viewer --clusterrole runner-health-fleet "
                "--serviceaccount default:viewer")
    rig.write_secret("viewer", cluster.token("viewer", "default"))
    rig.configure(f"token_file = {rig.folder}/viewer")

    def fleet():
        rows = json.loads(rig.cli("fleet", "--json", expect=0).stdout)["runners"]
        return {row["name"].replace(kube.name, ""): row for row in rows if row["node"] == kube.name}
    wait_until(lambda: {name: row["state"] for name, row in fleet().items()} == {
        "node/": "degraded", "-idle": "out", "-assigned": "out", "-well": "online"}, explain=fleet)
    assert "1 uncorrectable error" in fleet()["-idle"]["cause"]
    rig.cli("fleet", "--label", kube.name, "--count", "2", expect=1)
    assert sorted(cluster.run("get ephemeralrunners -n arc-runners -o name").split()) == [
        f"ephemeralrunner.actions.github.com/{kube.name}-{name}" for name in ("assigned", "well")]


@pytest.mark.runner
def test_runner_in_its_own_namespaces_is_judged_on_its_two_render_nodes(rig, node):
    rig.configure("[kubernetes]\npods = yes\n[daemon]\nrecover_samples = 1")
    pod, neighbour = Pod(rig, node.gpus[4:6]), Pod(rig, node.gpus[:2])
    runner = RealRunner(rig, "arc-x", ephemeral=True)
    node.gpus[0].set_ras(ue=1)
    node.gpus[5].leak(50 * GIB)
    rig.start_daemon()
    rig.spawn("sh", "-c", neighbour.wrap(f"{rig.bin}/runner-health-hook wait"), env=rig.environment)
    runner.start(pod.wrap("runner-health-hook wait && ./run.sh", runner.directory),
                 **{name: str(value) for name, value in rig.hook_variables.items()})
    rig.until(lambda report: report.verdicts() == {
        pod.name: "unhealthy", neighbour.name: "unhealthy"})
    assert runner.events("session") == []

    node.gpus[5].leak(0)
    result = runner.run("job", 'echo "[$RUNNER_GPU_COUNT] $GPU_FLAG"', "! runner-health hold")
    assert (result["result"], result["annotations"]) == ("succeeded", [])
    log = runner.job_log("job")
    assert ("[2] --device=/dev/kfd --device=/dev/dri/renderD160 --device=/dev/dri/renderD168 "
            in log) and "only root may do that" in log
    record, = rig.until_records("--type", "job")
    assert (record["runner"], record["outcome"]) == (pod.name, "clean")
    assert record["result"] == "succeeded"
    rig.until(lambda report: list(report.verdicts()) == [neighbour.name])


def test_another_pods_use_of_a_gpu_that_no_runner_has_is_no_fault(rig, node):
    rig.configure("[kubernetes]\npods = yes")
    holder = rig.spawn("sleep", "600")
    rig.put_in_cgroup(holder.pid, "0::/kubepods/burstable/pod" + "1a2b3c4d-" * 4 + "/" + "f" * 64)
    node.gpus[3].hold(holder.pid, 100 * GIB)
    assert rig.check().troubles() == []
    rig.put_in_cgroup(holder.pid, "0::/user.slice/user@1.service/pod" + "1a2b3c4d-" * 4)
    assert rig.check().finding("gpu.memory", "fail")
