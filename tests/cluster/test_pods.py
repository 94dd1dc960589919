"""Each pod is known by its name and its own GPUs."""

import io
import tarfile

from sim.node import GIB
from sim.registry import Registry
from support.arc import in_network, pid_on_node
from support.machine import TREE
from support.waiting import wait_until

OPTIONS = "--device /dev/kfd --device /dev/dri --env-file ../../_temp/runner-health.env"
SHOW = 'echo "gpus=[$ROCR_VISIBLE_DEVICES] of $(ls /dev/dri | grep -c render)"'


def busybox_layer():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as layer:
        layer.add(TREE / "bin/busybox", "bin/busybox")
        for name in "sh", "tail", "ls", "grep":
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            layer.addfile(link)
    return data.getvalue()


def indices(gpus):
    return ",".join(str(gpu.index) for gpu in gpus)


def test_container_jobs_of_two_pods_each_see_their_own_gpus(site, rig):
    site.cluster.run("create namespace other")
    site.install(runnerNamespaces=["arc-runners", "other"])
    pods = [site.add_runner("one", "arc-values"),
            site.add_runner("two", "arc-values", namespace="other")]
    owned = {pod: site.gpus_of(pod.connect()) for pod in pods}
    report = site.until(lambda report: report.verdicts() == {"one": "healthy", "two": "healthy"})
    assert report.runner("two")["namespace"] == "other"
    assert not set(owned[pods[0]]) & set(owned[pods[1]])

    for pod, gpus in owned.items():
        devices = " ".join(f"--device /dev/dri/renderD{gpu.minors[0]}" for gpu in gpus)
        assert site.cluster.run(
            f"exec -n {pod.namespace} {pod.name} -c runner -- sh -c", "cat /etc/podinfo/*"
        ) == f"ROCR_VISIBLE_DEVICES={indices(gpus)}\n{devices}\n"
        with in_network(pod.network):
            image = Registry(rig).add_image("tests", busybox_layer())
        result = pod.run("job", SHOW, container={"image": image, "options": OPTIONS})
        assert (result["result"], result["annotations"]) == ("succeeded", []), pod.job_log("job")
        assert f"gpus=[{indices(gpus)}] of 64" in pod.job_log("job")


def test_files_of_a_pod_follow_the_numbering_when_another_gpu_is_lost(site):
    gpus = site.install(count=3).gpus
    gpus[0].leak(50 * GIB)
    site.until_allocatable(2)
    runner = site.add_runner("runner").connect()
    gpus[0].unplug()
    site.until(lambda report: len(report["gpus"]) == 2)
    assert runner.run("job", "cat /etc/podinfo/*")["result"] == "succeeded"
    assert "ROCR_VISIBLE_DEVICES=0,1" in runner.job_log("job")


def test_files_of_a_pod_keep_what_the_fleet_wrote_before_and_after_our_init_container(site):
    def write_own_files(spec):
        mounts = [mount for mount in spec["containers"][0]["volumeMounts"]
                  if mount["mountPath"] == "/etc/podinfo"]
        for mount in mounts:
            mount["readOnly"] = False
        spec["initContainers"].insert(0, {
            "name": "theirs", "image": "docker:dind", "volumeMounts": mounts,
            "command": ["sh", "-c", (
                "cd /etc/podinfo; echo --group-add 110 --device /dev/kfd --device /dev/dri/renderD9"
                " >gha-render-devices; printf 'A=1\\nROCR_VISIBLE_DEVICES=9'"
                " >gha-gpu-isolation-settings")]})
        spec["containers"][0]["command"] = ["sh", "-c", (
            "echo --device=/dev/dri/renderD8 --ipc=host >>/etc/podinfo/gha-render-devices;"
            " exec /home/runner/run.sh")]
    site.install(count=2)
    runner = site.add_runner("runner", gpus=1, change=write_own_files).connect()
    gpu, = site.gpus_of(runner)
    runner.run("job", "echo files: $(cat /etc/podinfo/*).")
    assert (f"files: A=1 ROCR_VISIBLE_DEVICES={gpu.index} --group-add 110 --device /dev/kfd "
            f"--ipc=host --device /dev/dri/renderD{gpu.minors[0]}.") in runner.job_log("job")


def test_privileged_runner_a_neighbour_and_an_escaped_container_raise_no_alarm(site):
    site.install()
    neighbour, pid = site.add_neighbour("training", 4)
    for gpu in site.gpus_of(neighbour):
        gpu.hold(pid, 150 * GIB)
    runner = site.add_runner("privileged", change=lambda spec: spec["containers"][0].update(
        securityContext={"privileged": True})).connect()
    own = site.gpus_of(runner)

    # On cgroup v2, a sidecar's container has a cgroup like this.
    escaped = site.rig.spawn(
        "nsenter", "-t", runner.find_process("Runner.Listener"), "-p", "sh", "-c",
        'mkdir -p $0; echo 0 >$0/cgroup.procs; exec tail -f /dev/null', site.escape_cgroup())
    pid = wait_until(lambda: open(f"/proc/{escaped.pid}/task/{escaped.pid}/children").read())
    own[0].hold(pid_on_node(int(pid)), 150 * GIB)

    report = site.until(lambda report: report["gpus"][own[0].index]["vram_used_bytes"] > GIB)
    assert report.troubles() == [] and len(report.runner("privileged")["gpus"]) == 2
    result = runner.run("job", SHOW, "runner-health env --require gpus=2")
    assert (result["result"], result["annotations"]) == ("succeeded", [])
    assert f"gpus=[{indices(own)}] of 64" in runner.job_log("job") and not site.is_tainted()

    # A pod on a GPU that it was not given is another matter.
    stolen = next(gpu for gpu in site.node.gpus if not report["gpus"][gpu.index]["pods"])
    stolen.hold(pid_on_node(neighbour.find_process("tail")), 150 * GIB)
    assert "default/training" in site.until_finding("gpu.memory", "fail", stolen.address)["message"]
