"""The gate of a runner whose jobs run in pods of their own. tests/cluster has those pods."""

import subprocess

import pytest

from support.pod import Pod

pytestmark = pytest.mark.root


@pytest.mark.parametrize("n_gpus, hooks, obstacle", [
    (1, "k8s", "its job pods need 2 logical GPUs, and this node has 1"),
    (1, "k8s-novolume", None),
    (0, "a-fleets-wrapper", None)])
def test_runner_waits_only_where_its_job_pod_must_run_and_cannot(rig, n_gpus, hooks, obstacle):
    rig.simulate(count=n_gpus)
    rig.configure("[kubernetes]\npods = yes")
    (template := rig.folder / "template.yaml").write_text(
        "spec: {containers: [{name: $job, resources: {limits: {amd.com/gpu: 2}}}]}")
    rig.start_daemon()
    gate = rig.spawn(
        "sh", "-c", Pod(rig, []).wrap(f"{rig.bin}/runner-health-hook wait"), text=True,
        stderr=subprocess.PIPE, env={
            **rig.environment, "ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE": str(template),
            "ACTIONS_RUNNER_CONTAINER_HOOKS": f"/home/runner/{hooks}/index.js"})
    if obstacle:
        assert obstacle in rig.until_finding("gpu.visibility", "fail")["message"]
        assert gate.poll() is None
    else:
        assert (gate.communicate(timeout=30)[1], gate.returncode) == ("", 0)
