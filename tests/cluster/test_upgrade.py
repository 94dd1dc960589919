"""`helm upgrade` under a queue of runner pods, with an image that is slow to come."""

from sim.registry import Registry
from support.kubelet import IMAGES
from support.rig import SOURCE
from support.waiting import wait_until


def daemon_pods(site):
    return [pod["metadata"]["name"] for pod in site.cluster.get(
        "/api/v1/namespaces/runner-health/pods")["items"]]


def begin_upgrade(site, registry, tag):
    """Returns once the kubelet has begun the pull, which lasts until the registry opens."""
    registry.is_open.clear()
    site.helm("upgrade", "runner-health", SOURCE / "packaging/helm", "--reset-then-reuse-values",
              "--set", f"image.repository={registry.host}/product,image.tag={tag}")
    wait_until(lambda: any(request.path.endswith(tag) for request in registry.web.requests), 60,
               lambda: site.cluster.run("describe pods -n runner-health")[-2500:])


def test_no_job_runs_on_a_latched_gpu_through_an_upgrade(site, rig):
    registry = Registry(rig, tls=False)
    registry.add_archive("product", IMAGES / "product.tar")
    sick, sound = site.install(count=2).gpus
    sick.set_ras(ue=1)
    site.until_allocatable(1)
    site.add_neighbour("busy", 1)
    queue = [site.add_runner(f"queued{number}", gpus=1) for number in range(2)]

    def placed():
        return [pod for pod in queue if site.cluster.run(
            f"get pod -n arc-runners {pod.name} --ignore-not-found -o jsonpath={{.spec.nodeName}}")]

    # The old daemon serves through the pull, so the GPU is never offered to any pod.
    old, = daemon_pods(site)
    begin_upgrade(site, registry, "second")
    assert site.status()["gpus"][0]["withheld"]
    registry.is_open.set()
    wait_until(lambda: old not in daemon_pods(site), 90, lambda: site.cluster.run(
        "describe pods -n runner-health")[-2500:], 0.3)
    new, = daemon_pods(site)
    assert "taking over" in site.cluster.run(f"logs -n runner-health {new}")
    assert placed() == [] and not site.is_tainted()

    # This time the old daemon is lost in mid-pull, and the plugin offers the GPU again.
    begin_upgrade(site, registry, "third")
    site.cluster.run(f"delete pod -n runner-health {new}")
    unlucky, = wait_until(placed, 60, pace=0.3)
    wait_until(lambda: "its last word" in site.cluster.run(
        f"logs -n arc-runners {unlucky.name} -c runner-health", check=False), 60, pace=0.3)
    assert unlucky.phase() == "Pending"
    registry.is_open.set()
    assert unlucky.until("Gone", "Running").phase() == "Gone"

    site.until_allocatable(1)
    site.cluster.run("delete pod -n default busy")
    runner = next(pod for pod in queue if pod is not unlucky)
    assert site.gpus_of(runner.connect()) == [sound]
    assert runner.run("job")["result"] == "succeeded"
