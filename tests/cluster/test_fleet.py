"""What nodes agree on among themselves: who recovers, and the brake. The second is a bare Node."""

import datetime
import json

import pytest

from sim.node import GIB
from support.waiting import wait_until

LEASE = "/apis/coordination.k8s.io/v1/namespaces/runner-health/leases/runner-health-recovery-0"


@pytest.fixture
def other(site):
    def set_condition(status, reason):
        site.cluster.run("patch node gpu-0 --subresource status -p", json.dumps({"status": {
            "conditions": [{"type": "RunnerHealthProblem", "status": status, "reason": reason,
                            "lastTransitionTime": "2020-01-01T00:00:00Z"}]}}))
    site.cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "gpu-0"}})
    yield set_condition
    site.cluster.run("delete node gpu-0")


def until_waiting(site, words):
    site.until(lambda report: words in (report["recovery"]["waiting"] or ""), 60)


def test_recovery_waits_for_its_turn_the_taint_and_a_working_pod(site):
    ran = site.socket.parent / "ran"
    node = site.install(config="[recovery]\nsettle = 1s", recovery={
        "command": "echo $RUNNER_HEALTH_GPUS >/run/runner-health/ran", "drain": True})
    now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    site.cluster.create({
        "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
        "metadata": {"name": LEASE.split("/")[-1], "namespace": "runner-health"},
        "spec": {"holderIdentity": "gpu-0", "renewTime": now, "leaseDurationSeconds": 3600}})
    neighbour, pid = site.add_neighbour("training", 1)
    site.gpus_of(neighbour)[0].hold(pid, 100 * GIB)
    idle = site.add_runner("idle").connect()
    sick = next(gpu for gpu in node.gpus if gpu not in site.gpus_of(neighbour) + site.gpus_of(idle))
    sick.set_ras(ue=1)

    until_waiting(site, "Lease")
    site.until_allocatable(7)
    assert not site.is_tainted() and idle.phase() == "Running"

    # The other node has died, and its Lease runs out.
    site.cluster.run("patch lease -n runner-health runner-health-recovery-0 -p",
                     '{"spec": {"leaseDurationSeconds": 1}}')
    idle.until("Gone")
    until_waiting(site, "a process still uses a GPU")
    assert site.is_tainted() and not ran.exists()
    assert site.cluster.get(LEASE)["spec"]["holderIdentity"] == "gpu-1"

    sick.set_ras(ue=0)
    node.release(pid)
    until_waiting(site, "a pod still has a GPU")
    assert not ran.exists()
    site.cluster.run("delete pod -n default training")
    wait_until(lambda: ran.exists() and ran.read_text() == f"{sick.address}\n")
    site.until_allocatable(8)
    wait_until(lambda: not site.is_tainted() and not site.cluster.get(LEASE)["spec"], 60)


def test_by_default_nothing_is_drained_for_a_recovery_or_braked(site):
    node = site.install(count=2, maxOut="0%", recovery={"command": "true"})
    neighbour, _ = site.add_neighbour("training", 1)
    sick = next(gpu for gpu in node.gpus if gpu not in site.gpus_of(neighbour))
    sick.leak(50 * GIB)
    site.until_allocatable(1)
    sick.set_ras(ue=1)
    site.until(lambda report: "drain is no" in (report["recovery"]["obstacle"] or ""))
    site.until_allocatable(1)
    assert not site.is_tainted()


def test_brake_holds_a_passing_fault_and_no_latched_one_and_lifts(site, other):
    gpus = site.install(maxOut="50%").gpus
    other("True", "Unhealthy")
    gpus[0].leak(50 * GIB)
    site.until(lambda report: "max_out" in str(report.findings("gpu.memory", "warn")))
    wait_until(lambda: "Braked" in str(site.node_object()["status"]["conditions"]))
    site.until_allocatable(8)
    assert "runner_health_brake_engaged 1" in site.metrics()

    other("False", "Healthy")
    site.until_allocatable(7)
    assert "runner_health_brake_engaged 0" in site.metrics()

    other("True", "Unhealthy")
    site.until_allocatable(8)
    gpus[0].leak(0)
    gpus[1].set_ras(ue=1)
    site.until(lambda report: report["gpus"][1]["withheld"] and report.findings("gpu.ras", "fail"))


def test_long_lived_pod_keeps_neither_the_lease_nor_the_node_for_ever(site):
    node = site.install(count=2, config="[recovery]\ndrain_timeout = 4s",
                        recovery={"command": "touch /run/runner-health/ran", "drain": True})
    neighbour, _ = site.add_neighbour("serving", 1)
    next(gpu for gpu in node.gpus if gpu not in site.gpus_of(neighbour)).set_ras(ue=1)
    until_waiting(site, "a pod still has a GPU")
    site.until(lambda report: "given up" in (report["recovery"]["obstacle"] or ""))
    wait_until(lambda: not site.is_tainted() and not site.cluster.get(LEASE)["spec"], 30)
    assert "runner_health_drain_given_up 1" in site.metrics()
    assert neighbour.phase() == "Running" and not (site.socket.parent / "ran").exists()
