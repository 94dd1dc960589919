"""The daemon beside AMD's exporter, where nobody polls us and no pod has our hooks."""

import signal

from sim.node import GIB
from support.arc import Pod
from support.waiting import wait_until


def add_pod(site, name, **limits):
    return Pod(site, name, {"spec": {"containers": [{
        "name": "work", "image": "pause:1", "resources": {"limits": limits}}]}},
        "default", owned=False)


def test_sick_node_takes_no_new_gpu_pod_and_returns_unaided(site):
    exporter = site.start_exporter()
    sick = site.install(count=3).gpus[0]
    sick.leak(50 * GIB)
    wait_until(site.is_tainted, 60)
    report = site.status()
    assert report["problems"] == [] and "HealthService.Enable" in str(report["notices"])
    wait_until(lambda: "gpus_unguarded 0" in site.metrics())

    pod = add_pod(site, "job", **{"amd.com/gpu": 1})
    wait_until(lambda: "untolerated taint" in site.cluster.run(
        "get pod job -o jsonpath={.status.conditions[0].message}"), 30, pace=0.3)
    sick.leak(0)
    pod.until("Running")
    site.cluster.run("delete pod job")

    # The one change that `status` names. The exporter deletes the socket as it goes.
    sick.leak(50 * GIB)
    wait_until(site.is_tainted, 60)
    exporter.terminate()
    site.until_allocatable(2)
    wait_until(lambda: not site.is_tainted(), 30)
    assert "HealthService.Enable" not in str(site.status()["notices"])


def test_node_that_has_lost_its_driver_takes_the_pod_that_loads_it(site):
    site.start_exporter()
    node = site.install(count=2)
    node.gpus[0].set_ras(ue=1)
    wait_until(site.is_tainted, 60)
    node.unload_driver()
    add_pod(site, "loader").until("Running")

    node.load_driver()
    wait_until(site.is_tainted, 60)


def test_node_whose_plugin_offers_gpus_that_have_gone_is_tainted(site):
    """Without -pulse, which is its default, the device plugin never corrects its first list."""
    node = site.install(count=2, healthSocket="")
    site.plugin.send_signal(signal.SIGSTOP)
    node.unload_driver()
    wait_until(site.is_tainted, 30)

    site.plugin.send_signal(signal.SIGCONT)
    wait_until(lambda: not site.is_tainted(), 30)
