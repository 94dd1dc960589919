"""With containerMode: kubernetes a job runs in a second pod, which has the GPUs. These tests make
that pod as ARC's container hooks do."""

import json
import signal

from sim.node import GIB
from support.arc import Pod
from support.waiting import wait_until

OVERLAY = "arc-values-kubernetes"
UNTIL_TOLD = "until [ -e /opt/runner-health-socket/go ]; do sleep 0.1; done; exit 1"


def add_job_pod(site, name, runner, gpus, namespace="arc-runners"):
    pod = Pod(site, name, {"metadata": {"labels": {"runner-pod": runner}}, "spec": {
        "nodeName": "gpu-1", "containers": [{
            "name": "job", "image": "pause:1", "resources": {"limits": {"amd.com/gpu": gpus}}}]}},
        namespace, owned=False)
    return pod, site.gpus_of(pod.until("Running"))


def warnings_on(site, pod):
    return [event["message"] for event in site.cluster.get("/api/v1/events")["items"]
            if event["reason"] == "GpuFault" and event["involvedObject"]["uid"] == pod.uid]


def test_fault_under_a_job_pod_reaches_its_own_job_and_no_other(site):
    site.install(count=4)
    runner = site.add_runner("runner", OVERLAY).connect()
    runner.queue("job", 'echo "has [$RUNNER_GPU_COUNT $RUNNER_GPU_ARCH]"',
                 "touch /tmp/began", UNTIL_TOLD)
    wait_until(lambda: "began" in site.cluster.run("exec -n arc-runners runner -- ls /tmp"), 60)
    own, gpus = add_job_pod(site, "runner-workflow", "runner", 2)
    # The runner of this pod is on another node, in its own namespace.
    foreign, (theirs,) = add_job_pod(site, "runner-workflow", "runner", 1, "default")

    theirs.set_ras(ue=1)
    wait_until(lambda: warnings_on(site, foreign), 30)
    assert site.status().verdicts() == {"runner": "healthy"}
    gpus[0].set_ras(ue=1)
    site.until(lambda report: report.verdicts() == {"runner": "unhealthy"})
    wait_until(lambda: warnings_on(site, own), 30)

    # The hooks delete the pod before the completed hook is called.
    site.cluster.run("delete pod -n arc-runners runner-workflow")
    site.until(lambda report: not report["gpus"][gpus[0].index]["pods"])
    (site.socket.parent / "go").touch()
    told = str(runner.result("job")["annotations"])
    assert f"gpu.ras: {gpus[0].address}" in told and theirs.address not in told
    assert "has [2 gfx942]" in runner.job_log("job")
    message, = warnings_on(site, foreign)
    assert theirs.address in message and "gpu.ras" in message

    record, = wait_until(lambda: json.loads(site.cluster.run(
        "exec -n runner-health ds/runner-health -- runner-health history --type job --json"
    ))["records"], 60)
    assert record["outcome"] == "fault"
    assert {gpu["address"] for gpu in record["gpus"]} == {gpu.address for gpu in gpus}


def test_runner_takes_no_job_whose_pod_the_node_must_reject(site):
    gpus = site.install(count=3).gpus
    first = site.add_runner("first", OVERLAY).connect()
    # Until the plugin's next pulse, the job's pod could be given the failed GPU.
    site.plugin.send_signal(signal.SIGSTOP)
    try:
        gpus[0].set_ras(ue=1)
        site.until_finding("gpu.ras", "fail")
        first.queue("job")
        site.until_finding("gpu.visibility", "fail", timeout=60)
    finally:
        site.plugin.send_signal(signal.SIGCONT)
    result = first.result("job")
    assert (result["result"], result["annotations"]) == ("succeeded", [])

    runner = site.add_runner("runner", OVERLAY).connect()
    site.cluster.run("exec -n runner-health ds/runner-health -- runner-health hold --gpu",
                     gpus[1].address)
    runner.until("Gone")
    # The node is not tainted, so the next runner can come to it. That one never registers.
    late = site.add_runner("late", OVERLAY)
    wait_until(lambda: (phase := late.phase()) != "Pending" and phase, 60)
    assert late.phase() in ("Gone", "Failed") and not site.is_tainted()


def test_job_that_outwaits_a_fault_also_waits_until_its_gpu_is_offered_again(site):
    gpu = site.install(count=2, config="[kubernetes]\nremove_idle = no").gpus[0]
    runner = site.add_runner("runner", OVERLAY).connect()
    gpu.leak(50 * GIB)
    site.until_allocatable(1)
    site.plugin.send_signal(signal.SIGSTOP)
    try:
        runner.queue("job", "touch /tmp/began")
        site.until(lambda report: report.runner("runner")["state"] == "busy", 60)
        gpu.leak(0)
        site.until(lambda report: not report.findings("gpu.memory", "fail"))
        site.until_finding("gpu.visibility", "fail")
        assert "began" not in site.cluster.run("exec -n arc-runners runner -- ls /tmp")
    finally:
        site.plugin.send_signal(signal.SIGCONT)
    result = runner.result("job")
    assert (result["result"], result["annotations"]) == ("succeeded", [])
