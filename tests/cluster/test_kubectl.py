"""An operator who has only kubectl and helm, on the real kubelet."""

import json
import re

import pytest

from support.kube_node import Requester
from support.kubelet import NODE
from support.waiting import wait_until


@pytest.fixture
def kube(site):
    kube = Requester()
    kube.cluster, kube.name = site.cluster, NODE
    return kube


def test_gpu_is_held_seen_and_released_with_kubectl_only(site, kube):
    site.cluster.run("delete --raw /api/v1/namespaces/default/events")
    gpu = site.install(count=2).gpus[1]
    site.cluster.run("annotate nodes --all",
                     f"runner-health/request=hold --gpu {gpu.address} --reason to be replaced")
    site.until_allocatable(1)
    for words in f"{gpu.address} Held: to be replaced", "GpuHeld", "RequestDone":
        wait_until(lambda: words in site.cluster.run(f"describe node {NODE}"), 20, kube.annotations)

    # The next pod finds the hold, and a request that was made while there was none.
    site.cluster.run("delete pods -n runner-health --all")
    assert f"GPU {gpu.address} is released" in kube.ask(f"release --gpu {gpu.address}")
    site.until_allocatable(2)
    kube.until_shown("gpus", f"{gpu.address} Healthy")
    assert wait_until(lambda: kube.messages("GpuHealthy")) and not kube.messages("GpuPaused")


def add_bare_node(site, name, release):
    site.rig.cleanups.callback(site.cluster.run, f"delete node {name}")
    site.cluster.create({
        "apiVersion": "v1", "kind": "Node",
        "metadata": {"name": name, "annotations": {
            "runner-health/release": release, "runner-health/gpus": "0000:05:00.0 Held"}},
        "spec": {"taints": [{"key": "runner-health/unhealthy", "effect": "NoSchedule"}]},
        "status": {"conditions": [{"type": "RunnerHealthProblem", "status": "True"}]}})


def add_lease(site, name, holder):
    site.cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                         "metadata": {"name": name, "namespace": "runner-health"},
                         "spec": {"holderIdentity": holder}})


def marks_of(site, name):
    node = site.cluster.get(f"/api/v1/nodes/{name}")
    text = json.dumps([node["metadata"].get("annotations"), node["spec"], node["status"]])
    return re.findall(r'"(runner-health/[a-z-]+)":|(runner-health/unhealthy|RunnerHealth)', text)


def test_uninstall_leaves_nothing_of_its_own_and_all_of_another_release(site, kube):
    gpus = site.install(count=2).gpus
    gpus[0].set_ras(ue=1)
    site.until_finding("gpu.ras", "fail")
    kube.ask("hold --reason maintenance")
    wait_until(site.is_tainted)
    # No kubelet will ever confirm the end of the pod on the node that is down.
    for kind in "pods --force", "jobs --cascade=orphan":
        site.rig.cleanups.callback(site.cluster.run, f"delete {kind} -n runner-health --all")
    add_bare_node(site, "down", "runner-health/runner-health")
    add_bare_node(site, "theirs", "runner-health/second")
    add_lease(site, "runner-health-recovery-0", "down")
    add_lease(site, "runner-health-recovery-1", "theirs")
    add_lease(site, "somebody-elses", "down")
    published = site.socket.with_suffix(".sock.json")
    assert "maintenance" in published.read_text()

    site.helm("uninstall", "runner-health")
    assert marks_of(site, NODE) == marks_of(site, "down") == []
    assert len(marks_of(site, "theirs")) == 4
    assert site.cluster.run("get leases -n runner-health -o jsonpath={..metadata.name}") == (
        "runner-health-recovery-1 somebody-elses")
    assert "runner-health" not in site.cluster.run("get clusterroles,clusterrolebindings -o name")
    assert not published.exists()
    site.add_runner("after", gpus=1).until("Running")
    # Only the Job of the node that is down is left, until that returns.
    wait_until(lambda: site.cluster.run(
        "get jobs -n runner-health -o jsonpath={..spec.nodeName}") == "down")

    state = json.loads((site.cluster.bed / "root/var/lib/runner-health/state.json").read_text())
    assert "maintenance" not in str(state["policy"]) and "gpu.ras" in str(state["policy"])
