"""What a fleet does first: it installs the chart, and attaches it to the runners that it has."""

import json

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
    site.install(count=2)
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
            "env": [{"name": f"ACTIONS_RUNNER_HOOK_JOB_{phase}", "value": "/etc/podinfo/hook.sh"}
                    for phase in ("STARTED", "COMPLETED")],
            "securityContext": {"runAsUser": 1001, "runAsGroup": 110},
            "resources": {"limits": {"amd.com/gpu": 1}}}]}}})
    runner = Pod(site, "runner", yaml.safe_load(result.stdout)["template"]).connect()
    gpu, = site.gpus_of(runner)

    job = runner.run("job", "echo count=$RUNNER_GPU_COUNT $(cat /etc/podinfo/gha-render-devices)")
    log = runner.job_log("job")
    assert (job["result"], job["annotations"]) == ("succeeded", []), log
    assert f"count=1 --group-add 110 --device /dev/dri/renderD{gpu.minors[0]}" in log
    assert log.count("hook of the fleet") == 2
