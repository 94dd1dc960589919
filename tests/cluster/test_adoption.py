"""What a fleet does first: it installs the chart, and attaches it to the runners that it has."""

import json
import subprocess

import pytest
import yaml

from support.arc import Pod, attach
from support.kubelet import NODE
from support.rig import SOURCE
from support.waiting import wait_until


def test_chart_lands_on_the_nodes_of_amds_operator_unless_one_opts_out(site):
    cluster, nfd = site.cluster, "feature.node.kubernetes.io"
    nodes = {"cpu": {}, "bare": {f"{nfd}/amd-gpu": "true"}, "guest": {f"{nfd}/amd-vgpu": "true"},
             "opted-out": {f"{nfd}/amd-gpu": "true", "runner-health/enabled": "false"}}
    for name, labels in nodes.items():
        cluster.create({"apiVersion": "v1", "kind": "Node",
                        "metadata": {"name": name, "labels": {**labels, "pool": name}}})

    def targets(name):
        pods = json.loads(cluster.run(f"get pods -A -l app.kubernetes.io/name={name} -o json"))
        return {node for pod in pods["items"] for node in (NODE, *nodes)
                if f"'{node}'" in str(pod["spec"]["affinity"])}
    try:
        site.install(count=1)
        site.helm("install", "canary", SOURCE / "packaging/helm", "--set", "nodeSelector.pool=bare")
        wait_until(lambda: targets("canary-runner-health") == {"bare"})
        assert targets("runner-health") == {NODE, "bare", "guest"}
        site.helm("uninstall", "canary", "--no-hooks")
    finally:
        cluster.run("delete node", *nodes)
        for name in nodes:
            cluster.run(f"delete pods -A --force --field-selector spec.nodeName={name}")


def test_fleets_own_user_init_container_command_and_hooks_still_work(site, rig):
    """This runner may open its GPU only as its container's group, which the gate must share."""
    site.install(count=2).restrict_devices(110)
    site.cluster.run("create configmap hooks -n arc-runners",
                     "--from-literal=ACTIONS_RUNNER_HOOK_JOB_STARTED=/overruled.sh",
                     "--from-literal=ACTIONS_RUNNER_HOOK_JOB_COMPLETED=/etc/podinfo/hook.sh")
    own = [{"name": "own", "mountPath": "/etc/podinfo"}]
    result = attach(rig.folder, {"template": {"spec": {
        "volumes": [{"name": "own", "emptyDir": {}}],
        "initContainers": [{
            "name": "hooks", "image": "actions-runner:1", "volumeMounts": own,
            "command": ["sh", "-c", "echo 'echo hook of the fleet' >/etc/podinfo/hook.sh"]}],
        "containers": [{
            "name": "runner", "image": "actions-runner:1", "volumeMounts": own,
            "command": ["sh", "-c", "echo --group-add 110 --device /dev/dri/renderD* "
                        ">/etc/podinfo/gha-render-devices && exec ./run.sh"],
            "env": [{"name": "ACTIONS_RUNNER_HOOK_JOB_STARTED", "value": "/etc/podinfo/hook.sh"}],
            "envFrom": [{"configMapRef": {"name": "hooks"}}],
            "securityContext": {"runAsUser": 1001, "runAsGroup": 110},
            "resources": {"limits": {"amd.com/gpu": 1}}}]}}})
    runner = Pod(site, "runner", yaml.safe_load(result.stdout)["template"]).connect()
    gpu, = site.gpus_of(runner)

    job = runner.run("job", "echo count=$RUNNER_GPU_COUNT $(cat /etc/podinfo/gha-render-devices)")
    log = runner.job_log("job")
    assert (job["result"], job["annotations"]) == ("succeeded", []), log
    assert f"count=1 --group-add 110 --device /dev/dri/renderD{gpu.minors[0]}" in log
    assert log.count("hook of the fleet") == 2


def test_runner_whose_user_cannot_open_its_gpus_works_only_if_it_has_docker(site, rig):
    def drop_render_group(spec):
        del spec["securityContext"]
    site.install(count=2).restrict_devices(110)
    site.add_runner("plain", gpus=1, change=drop_render_group)
    runner = site.add_runner("dind", "arc-values", gpus=1, change=drop_render_group).connect()
    job = runner.run("job", "docker version")
    assert (job["result"], job["annotations"]) == ("succeeded", []), runner.job_log("job")
    assert "warn gpu.access" in runner.job_log("job")
    site.until(lambda report: report.verdicts().get("plain") == "unhealthy")
    # A pod at the gate has no listener yet, which is as it should be.
    assert "no listener is running" not in site.cluster.run(
        "logs -n runner-health ds/runner-health")


def test_second_release_gets_a_node_only_once_the_first_has_left_it(site):
    def canary(field):
        return site.cluster.run("get pods -n runner-health -l app.kubernetes.io/instance=canary "
                                f"-o jsonpath={{.items[*].{field}}}")
    chart = SOURCE / "packaging/helm"
    site.install(count=1)
    site.helm("install", "canary", chart, "-f", site.rig.folder / "values.json")
    site.rig.cleanups.callback(site.helm, "uninstall", "canary", "--no-hooks")
    wait_until(lambda: "anti-affinity" in canary("status.conditions[0].message"), 30, pace=0.3)
    site.helm("upgrade", "runner-health", chart, "--reset-then-reuse-values",
              "--set", "nodeSelector.pool=stable")
    wait_until(lambda: canary("spec.nodeName") == NODE, 60, pace=0.3)


def test_upgrade_renames_the_daemonset_only_if_told_to(site, capfd):
    chart = SOURCE / "packaging/helm"
    site.helm("install", "gpus", chart, "--create-namespace",
              "--set", "fullnameOverride=runner-health,nodeSelector.pool=none")
    site.rig.cleanups.callback(site.helm, "uninstall", "gpus", "--no-hooks")
    with pytest.raises(subprocess.CalledProcessError):
        site.helm("upgrade", "gpus", chart, "--set", "nodeSelector.pool=none")
    assert "Set fullnameOverride=runner-health to keep" in capfd.readouterr().err
    site.helm("upgrade", "gpus", chart, "--set", "fullnameOverride=other,nodeSelector.pool=none")
    assert site.cluster.run("get daemonsets -n runner-health -o name") == "daemonset.apps/other\n"
