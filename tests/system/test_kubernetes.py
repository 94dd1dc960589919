"""Against a real kube-apiserver with the shipped RBAC, and with runners in pods of their own."""

import json
import ssl
import subprocess
import urllib.error
import urllib.request

import pytest

from sim.node import GIB
from sim.web import Web
from support.kube_node import KubeNode
from support.pod import Pod
from support.real_runner import RealRunner
from support.rig import Rig
from support.services import Cluster
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.xdist_group("kubernetes")]


@pytest.fixture(scope="module")
def cluster():
    with Rig() as rig:
        (cluster := Cluster(rig)).apply_manifests()
        yield cluster


@pytest.fixture
def kube(rig, node, cluster):
    return KubeNode(rig, cluster)


@pytest.mark.kubernetes
def test_condition_events_and_taint_follow_the_node_and_leave_others_alone(rig, node, kube):
    rig.configure("taint_gpus = 2")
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


@pytest.mark.kubernetes
def test_gpu_that_nothing_withholds_taints_the_node_and_its_pod_gives_way(rig, node, kube):
    rig.start_daemon()
    rig.cli("hold", "--gpu", node.gpus[0].address, expect=0)
    wait_until(lambda: "00.0 is held" in kube.until("Healthy", tainted=True)["message"])
    gate = rig.spawn("sh", "-c", Pod(rig, node.gpus[:1]).wrap(f"{rig.bin}/runner-health-hook wait"),
                     env=rig.environment, stderr=subprocess.PIPE)
    assert gate.wait(20) == 1 and b"gives way" in gate.stderr.read()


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
