"""One sick GPU is kept from pods, and the rest go on working."""

import pytest
import yaml

from sim.node import GIB
from support.arc import Pod
from support.rig import SOURCE
from support.waiting import wait_until

SHOW = "ls /dev/dri; runner-health env --require 'arch=gfx942,rocm>=6.4'"


@pytest.mark.parametrize("kind, count, each", [("mi300x", 8, 1), ("mi300x-cpx", 8, 8)])
def test_sick_gpu_is_withheld_while_pods_work_on_the_rest_and_returns(site, kind, count, each):
    sick = site.install(kind, count).gpus[3]
    sick.leak(50 * GIB)
    site.until_allocatable(7 * each)
    assert site.until(lambda report: report["gpus"][3]["withheld"])["problems"] == []

    # Between them they take all that is left.
    pods = [site.add_runner(f"pod{gpus}", gpus=gpus * each) for gpus in (3, 4)]
    for pod in pods:
        result = pod.connect().run("job", SHOW)
        assert (result["result"], result["annotations"]) == ("succeeded", []), pod.job_log("job")
        assert "renderD" in pod.job_log("job")
        assert not any(f"renderD{minor}" in pod.job_log("job") for minor in sick.minors)
    assert not site.is_tainted()
    sick.leak(0)
    site.until_allocatable(8 * each)


def test_pods_that_got_the_gpu_in_time_give_way_and_their_successors_work(site):
    gpus = site.install(count=3).gpus

    # The kubelet hands two GPUs out before it hears that they are sick.
    def slow_start(spec):
        spec["initContainers"].insert(0, {
            "name": "slow", "image": "docker:dind", "volumeMounts": [
                {"name": "runner-health-socket", "mountPath": "/flags"}],
            "command": ["sh", "-c", "until [ -e /flags/go ]; do sleep 0.1; done"]})
    of_arc = site.add_runner("of-arc", gpus=1, change=slow_start)
    other = site.add_runner("other", gpus=1, change=slow_start, owned=False)
    for gpu in (sick := site.gpus_of(of_arc) + site.gpus_of(other)):
        gpu.set_ras(ue=1)
    site.until_allocatable(1)
    (site.socket.parent / "go").touch()
    of_arc.until("Gone")
    other.until("Failed")

    successor = site.add_runner("successor", gpus=1).connect()
    assert site.gpus_of(successor) == [gpu for gpu in gpus if gpu not in sick]
    assert successor.run("job")["result"] == "succeeded"


def test_pod_stays_at_the_gate_where_nothing_would_keep_the_next_off_its_gpu(site):
    node = site.install(count=2, healthSocket="", config="[kubernetes]\ntaint_gpus = 2")
    node.gpus[0].set_ras(ue=1)
    site.until_finding("gpu.ras", "fail")
    pod = site.add_runner("waits")
    site.until(lambda report: report.verdicts() == {"waits": "unhealthy"}, 60)
    wait_until(lambda: any(outage["seconds"] > 8 for outage in
                           site.request("GET", "/v1/history?type=outage")[1]["records"]))
    assert pod.phase() == "Pending"


def test_job_pod_of_kubernetes_mode_gets_no_sick_gpu(site):
    gpus = site.install(count=3).gpus
    gpus[0].leak(50 * GIB)
    site.until_allocatable(2)
    runner = site.add_runner("runner", "arc-values-kubernetes").connect()
    assert runner.run("job", "grep amd.com/gpu $ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE")[
        "result"] == "succeeded"

    # As the container hooks would make it.
    overlay = yaml.safe_load(
        (SOURCE / "packaging/kubernetes/arc-values-kubernetes.yaml").read_text())
    template = yaml.safe_load(*overlay["template"]["metadata"]["annotations"].values())
    template["spec"]["containers"][0].update(name="job", image="pause:1")
    job_pod = Pod(site, "runner-workflow", template, owned=False).until("Running")
    assert site.gpus_of(job_pod) == gpus[1:]
