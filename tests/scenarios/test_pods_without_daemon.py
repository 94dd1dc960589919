"""What a pod's gate and hook make of the daemon's last word."""

import subprocess

import pytest

from support.pod import Pod
from support.waiting import wait_until

pytestmark = pytest.mark.root


@pytest.fixture
def hook(rig, node):
    rig.configure("[kubernetes]\npods = yes")

    def run(gpus, command, prepare="true"):
        script = Pod(rig, gpus).wrap(f"{prepare} && {rig.bin}/runner-health-hook {command}")
        return rig.spawn("sh", "-c", script, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                         text=True, env={**rig.environment, "KUBERNETES_SERVICE_HOST": "10.0.0.1"})
    return run


def test_only_pods_that_may_have_a_latched_or_held_gpu_are_kept_out(rig, node, hook):
    latched, held, sound = node.gpus[:3]
    rig.start_daemon()
    rig.cli("hold", "--gpu", held.address, "--reason", "to be replaced", expect=0)
    latched.set_ras(ue=1)
    wait_until(lambda: "gpu.ras: " in (rig.folder / "api.sock.json").read_text())
    rig.kill_daemon()

    for gpus, words in ([sound, latched], "uncorrectable"), ([held], "to be replaced"):
        assert words in hook(gpus, "wait").stdout.readline()
        refused = hook(gpus, "started")
        assert words in refused.stdout.read() and refused.wait() == 1
    assert [hook([sound], command).wait(10) for command in ("wait", "started")] == [0, 0]

    # A privileged runner sees every GPU, and its workflows go by this file.
    for gpu, status in (sound, 0), (latched, 1):
        assert hook(node.gpus, "started", "mount -t tmpfs etc /etc && mkdir /etc/podinfo && echo "
                    f"--device /dev/dri/renderD{gpu.minors[0]} >/etc/podinfo/gha-render-devices"
                    ).wait(10) == status

    # An init container without GPUs cannot tell which its pod has.
    blind = hook([], "wait")
    assert "its last word" in blind.stdout.readline()
    rig.cli("clear", expect=3)
    rig.cli("release", "--gpu", held.address, expect=3)
    assert blind.wait(10) == 0


def test_in_warn_mode_a_latch_keeps_no_pod_out_and_the_nodes_hold_every_one(rig, node, hook):
    rig.configure("[daemon]\nmode = warn")
    node.gpus[0].set_ras(ue=1)
    rig.start_daemon()
    rig.until_finding("gpu.ras", "fail")
    rig.stop_daemon()
    assert hook(node.gpus[:1], "started").wait(10) == 0

    rig.start_daemon()
    rig.cli("hold", expect=0)
    rig.stop_daemon()
    assert hook([], "started").wait(10) == 1


def test_gpu_that_has_the_render_node_of_a_lost_one_refuses_no_job(rig, node, hook):
    """The driver numbers the GPUs that it finds, so a lost one's number goes to the next."""
    lost, sound = node.gpus[-2:]
    rig.start_daemon()
    rig.cli("hold", "--gpu", lost.address, expect=0)
    rig.stop_daemon()
    lost.unplug()
    sound.index = lost.index
    sound.set_mode("SPX", 1)
    rig.start_daemon()
    rig.until_finding("gpu.inventory", "fail", lost.address)
    rig.stop_daemon()
    assert hook([sound], "started").wait(10) == 0
