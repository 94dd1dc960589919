"""--gpu on hold, release, clear and ignore; and telling a latch from a fault that will pass."""

import pytest

from sim.node import GIB
from sim.web import Web
from support.waiting import wait_until


@pytest.fixture
def gpus(rig, node):
    for name, indices in ("a", "0,1"), ("b", "2,3"):
        rig.add_runner(name, ROCR_VISIBLE_DEVICES=indices).start()
    rig.start_daemon()
    return node.gpus


def until_latched(rig, *gpus):
    rig.until(lambda report: {gpu.address for gpu in gpus} == {
        f["subject"] for f in report.findings(status="fail") if f["latched"]})


def test_node_works_on_the_rest_while_one_gpu_waits_for_a_part(rig, gpus):
    gpus[0].set_ras(ue=1)
    until_latched(rig, gpus[0])
    assert "runner_health_latched 1" in rig.metrics()
    said = rig.cli("hold", "--gpu", gpus[0].address[5:], "--reason", "RMA 17", expect=0).stdout
    assert "Runner a has that GPU" in said and "Runner b" not in said

    for report in rig.status(), rig.restart_daemon():
        assert report["verdict"] == "healthy" and not report["held"]
        assert [(runner["held"], runner["state"]) for runner in report["runners"]] == [
            (True, "withdrawn"), (False, "idle")]
    assert "runner_health_latched 0" in rig.metrics()
    assert "RMA 17" in rig.cli("status", expect=0).stdout
    assert "is released, and the node is unhealthy" in rig.cli(
        "release", "--gpu", gpus[0].address, expect=1).stdout


def test_held_gpu_may_be_pulled_and_the_rest_accepted(rig, node):
    for name, indices in ("a", "0,1"), ("b", "6,7"):
        rig.add_runner(name, ROCR_VISIBLE_DEVICES=indices).start()
    rig.start_daemon()
    pulled = node.gpus[7]
    rig.cli("hold", "--gpu", pulled.address, expect=0)
    pulled.unplug()
    until_latched(rig, pulled)
    assert rig.until_finding("gpu.visibility", "fail") and rig.status()["verdict"] == "healthy"
    assert f"{pulled.address} still fails" in rig.cli("clear", "--gpu", pulled.address).stdout
    rig.cli("clear", "--accept", expect=0)
    assert not rig.status().runner("a")["held"]


def test_hold_on_a_gpu_outlasts_the_daemon_and_root_can_lift_it(rig, gpus):
    rig.cli("hold", "--gpu", gpus[1].address, expect=0)
    rig.kill_daemon()
    assert gpus[1].address in rig.cli("wait", "a", "--timeout", "1s", expect=1).stderr
    rig.cli("wait", "b", expect=0)
    rig.cli("release", "--gpu", gpus[1].address, expect=3)
    assert rig.start_daemon()["held_gpus"] == []


def test_clear_forgives_one_gpu_and_says_what(rig, gpus):
    for gpu in gpus[0], gpus[2]:
        gpu.set_ras(ue=1)
    until_latched(rig, gpus[0], gpus[2])
    said = rig.cli("clear", "--gpu", gpus[0].address, expect=0).stdout.splitlines()
    assert said[0] == f"Forgiven: gpu.ras: {gpus[0].address}: 1 uncorrectable error in umc"
    assert said[1].startswith("Cleared 1 latch.")
    assert rig.restart_daemon().verdicts() == {"a": "healthy", "b": "unhealthy"}


def test_clear_of_one_check_takes_no_credit_for_another(rig, node):
    rig.configure("[daemon]\ninterval = 1h")
    level = node.gpus[0].pci / "power_dpm_force_performance_level"
    level.write_text("high\n")
    rig.start_daemon()
    rig.until_finding("gpu.tuning", "warn")
    level.write_text("auto\n")
    assert "Forgiven" not in rig.cli("clear", "gpu.ras", expect=0).stdout
    assert not rig.status().troubles()


def test_ignore_covers_one_gpu(rig, gpus):
    rig.cli("ignore", "gpu.memory", "--for", "1h", "--gpu", gpus[0].address, expect=0)
    rig.restart_daemon()
    for gpu in gpus[0], gpus[2]:
        gpu.leak(50 * GIB)
    rig.until(lambda report: report.verdicts() == {"a": "healthy", "b": "unhealthy"})
    assert "runner_health_latched 0" in rig.metrics()
    rig.cli("ignore", "gpu.memory", "--for", "0", expect=0)
    rig.until(lambda report: report.verdicts()["a"] == "unhealthy")


@pytest.mark.parametrize("arguments, words", [
    (["hold", "--gpu", ""], "must not be empty"), (["clear", "--gpu", "3"], "no GPU"),
    (["release", "--gpu", "ff:00.0"], "this node has 0000:05:00.0"),
    (["ignore", "disk.space", "--for", "1h", "--gpu", "05:00.0"], "not about a GPU"),
    (["hold", "a", "--gpu", "05:00.0"], "not both"),
    (["clear", "--accept", "--gpu", "05:00.0"], "all together")])
def test_wrong_gpu_changes_nothing(rig, gpus, arguments, words):
    assert words in rig.cli(*arguments, expect=2).stderr
    assert not any(runner["held"] for runner in rig.status()["runners"])


def test_slack_hears_of_a_latch_with_the_node_the_cause_and_the_next_step(rig, gpus):
    slack = Web(rig)
    rig.configure(f"[webhook]\nurl = {slack.url}\nformat = slack")
    rig.reload()

    def texts():
        return [request.json["text"] for request in slack.requests
                if request.json["text"].startswith("Node")]
    gpus[2].leak(50 * GIB)
    assert "needs a person" not in wait_until(texts)[0]
    gpus[0].set_ras(ue=1)
    text = wait_until(lambda: texts()[1:])[0]
    assert f"Node {rig.history()['summary']['node']} is unhealthy, and needs a person" in text
    assert "1 uncorrectable error" in text and "Reboot" in text
