"""Requests and the GPUs' states on a Node. These need the real API server, and no kubelet."""

import datetime
import json
import shutil
import time

import pytest

from sim.debugfs import Debugfs
from sim.node import GIB
from support.kube_node import KubeNode
from support.rig import Rig
from support.services import Cluster
from support.waiting import wait_until

HANG = "Queue preemption failed for queue with doorbell_id: 80004000", "GPU recovery disabled."
LEASE = "lease -n runner-health runner-health-recovery-0"


@pytest.fixture(scope="module")
def cluster():
    with Rig() as rig:
        (cluster := Cluster(rig)).apply_manifests()
        yield cluster


@pytest.fixture
def node(rig):
    return rig.simulate(count=2)


@pytest.fixture
def kube(rig, node, cluster):
    rig.cleanups.callback(cluster.run, f"delete --ignore-not-found {LEASE}")
    return KubeNode(rig, cluster)


def lend_lease(cluster):
    now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
                    "metadata": {"name": LEASE.split()[-1], "namespace": "runner-health"},
                    "spec": {"holderIdentity": "other", "renewTime": now,
                             "leaseDurationSeconds": 3600}})


def hang(rig, gpu):
    gpu.log(*HANG)
    rig.until_finding("gpu.kernel", "fail")


def test_each_gpus_state_is_shown_once_though_nobody_polls(rig, node, kube):
    leaky, latched = node.gpus
    rig.start_daemon()
    kube.until_shown("gpus", f"{leaky.address} Healthy\n{latched.address} Healthy")
    leaky.leak(50 * GIB)
    latched.set_ras(ue=1)
    kube.until_shown("gpus", f"{leaky.address} Unhealthy: gpu.memory: ")
    kube.until_shown("gpus", f"{latched.address} Unhealthy: gpu.ras: 1 uncorrectable error")
    wait_until(lambda: len(kube.messages("GpuUnhealthy")) == 2)

    rig.restart_daemon()
    rig.until_finding("gpu.memory", "fail")
    assert kube.ask(f"clear gpu.ras --gpu {latched.address}").splitlines()[1].startswith(
        "Cleared 1 latch. The node is unhealthy: gpu.memory")
    assert wait_until(lambda: kube.messages("GpuHealthy")) == [f"{latched.address} Healthy"]
    assert len(kube.messages("GpuUnhealthy")) == 2

    kube.ask("hold --reason='new firmware'")
    assert kube.until("Held", tainted=True)["message"] == "held: new firmware"
    kube.until_shown("gpus", f"{latched.address} Paused: the node is held")
    rig.cli("retire", expect=0)
    assert kube.annotations() == {}


def test_mistyped_request_is_refused_and_changes_nothing(rig, node, kube):
    rig.start_daemon()
    for request, error in {
            "hodl": 'did you mean "hold"?',
            "": "begin with hold, release, clear or repair",
            "hold 0000:05:00.0": "name one GPU with --gpu ADDRESS",
            "hold --gpu --reason x": "--gpu needs a value",
            "hold --gpu=''": "--gpu needs a value",
            "hold --reason bad -gpu 0000:05:00.0": 'did you mean "--gpu"?',
            "hold --gpu 0000:05:00.0 --gpu 0000:15:00.0": "--gpu may be given only once",
            "hold --gpu 3": f"this node has {node.gpus[0].address}",
            "repair --reboot=no": "--reboot takes no value",
            "clear gpu.rsa": 'did you mean "gpu.ras"?',
            "hold --reason " + "\u00e9" * 5000: "at most 1000 bytes",
            "clear\n--reboot\x1b": "clear takes --gpu, --accept"}.items():
        assert error in kube.ask(request, "refused").splitlines()[1]
    wait_until(lambda: len(kube.messages("RequestRefused")) == 12)
    assert "Held" not in kube.until_shown("gpus", "Healthy")["gpus"]
    kube.until("Healthy", tainted=False)
    assert rig.status()["problems"] == []


@pytest.mark.parametrize("delay", [0, 0.02, 0.06, 0.2])
def test_clear_acts_once_wherever_the_daemon_is_killed(rig, node, kube, delay):
    rig.start_daemon()
    node.gpus[0].set_ras(ue=1)
    kube.until_shown("gpus", "gpu.ras")
    kube.send("clear")
    time.sleep(delay)
    rig.kill_daemon()
    rig.start_daemon()
    assert "Cleared 1 latch." in kube.until_shown("result", "done")["answer"]

    node.gpus[0].set_ras(ue=2)
    rig.until_finding("gpu.ras", "fail")
    rig.restart_daemon()
    assert "Not cured: gpu.ras" in kube.ask("repair --dry-run")
    assert rig.status().finding("gpu.ras", "fail")


def test_repair_waits_for_the_lease_across_a_crash_and_resets_once(rig, node, kube, cluster):
    debugfs = Debugfs(rig)
    lend_lease(cluster)
    rig.start_daemon()
    hang(rig, node.gpus[0])
    kube.send("repair")
    kube.until_shown("answer", "Waiting: it does not have the cluster's Lease yet.")
    rig.kill_daemon()
    rig.start_daemon()
    assert rig.status()["recovery"]["state"] == "queued" and debugfs.reads == []

    cluster.run(f"delete {LEASE}")
    answer = kube.until_shown("result", "done")["answer"]
    assert "The reset succeeded" in answer and answer.endswith("No fault is left.")
    wait_until(lambda: not json.loads(cluster.run(f"get {LEASE} -o json"))["spec"])
    hang(rig, node.gpus[0])
    rig.restart_daemon()
    kube.ask("repair --dry-run")
    assert debugfs.reads == [node.gpus[0].address] and rig.status()["recovery"] is None


def test_hold_stops_a_repair_and_a_lost_state_repeats_none(rig, node, kube, cluster):
    debugfs = Debugfs(rig)
    lend_lease(cluster)
    rig.start_daemon()
    hang(rig, node.gpus[0])
    kube.send("repair")
    kube.until_shown("answer", "Lease")
    assert kube.ask("hold") == "hold\nThe node is held."
    assert "an operator has placed a hold" in wait_until(lambda: kube.messages("RequestFailed"))[0]

    kube.ask("release")
    kube.send("repair")
    kube.until_shown("answer", "Lease")
    rig.kill_daemon()
    shutil.rmtree(rig.state_dir)
    cluster.run(f"delete {LEASE}")
    rig.start_daemon()
    shown = kube.until_shown("result", "failed")
    assert shown["answer"].startswith("repair\nThe daemon has lost its record of this request")
    assert "taken" not in shown and debugfs.reads == []


def test_repair_that_can_do_nothing_says_why_at_once(rig, node, kube, cluster):
    lend_lease(cluster)
    rig.start_daemon()
    hang(rig, node.gpus[0])
    assert "the daemon sees no amdgpu_gpu_recover" in kube.ask("repair", "failed")


def test_repair_from_a_container_finds_the_hosts_debugfs(rig, node, kube):
    debugfs = Debugfs(rig)
    rig.prefix = ["unshare", "-m", "sh", "-c", f"mount -t tmpfs none {rig.sysroot}/sys/kernel/debug"
                  ' && mount -t tmpfs none /run && exec "$@"', "sh"]
    rig.start_daemon()
    hang(rig, node.gpus[0])
    assert "The reset succeeded" in kube.ask("repair")
    assert debugfs.reads == [node.gpus[0].address]


def test_status_says_so_if_the_account_may_not_watch(rig, kube, cluster):
    cluster.run("create serviceaccount nobody")
    kube.token.write_text(cluster.token("nobody", "default"))
    rig.start_daemon()
    rig.until(lambda report: "requests on the Node are not served: the API server answers 403"
              in str(report["problems"]))
    kube.token.write_text(cluster.token())
    kube.ask("hold")
    assert "requests on the Node" not in str(rig.status()["problems"])


def test_uninstall_lifts_the_holds_of_a_host_only_once_its_daemon_has_gone(rig, node, kube):
    def uninstall():
        return rig.cli("uninstall", "--state-dir", rig.state_dir, "--timeout", "0", expect=0)

    rig.start_daemon()
    kube.ask("hold --reason maintenance")
    assert "a daemon is using" in uninstall().stderr
    rig.kill_daemon()
    assert "maintenance" in rig.cli("wait", "--timeout", "0", expect=1).stderr
    uninstall()
    rig.cli("wait", "--timeout", "0", expect=0)
    rig.start_daemon()
    kube.until("Healthy", tainted=False)

    for words, error in ((["a/b"], "either RELEASE and --job"), (["b", "--job={}"], "NAMESPACE/"),
                         (["a/b", "--job=[]"], "a Job in JSON")):
        assert error in rig.cli("uninstall", *words, expect=2).stderr
