"""The Helm chart, as it renders. tests/cluster installs it."""

import json
import subprocess

import pytest
import yaml

from support.rig import SOURCE
from support.services import KUBE

pytestmark = pytest.mark.kubernetes


def render(rig, release="runner-health", **values):
    (path := rig.folder / "values.json").write_text(json.dumps(values))
    return subprocess.run([KUBE / "helm", "template", release, SOURCE / "packaging/helm",
                           "-n", "ops", "-f", path], capture_output=True, text=True)


def objects(result):
    assert result.returncode == 0, result.stderr
    return {(each["kind"], each["metadata"]["name"]): each
            for each in yaml.load_all(result.stdout, yaml.CSafeLoader) if each}


def test_plain_manifests_and_overlays_are_what_the_charts_render(rig):
    subprocess.run(["make", "-s", "-C", SOURCE, "manifests", f"MANIFESTS={rig.folder}"], check=True,
                   capture_output=True)
    for shipped in (SOURCE / "packaging/kubernetes").glob("*.yaml"):
        assert (rig.folder / shipped.name).read_text() == shipped.read_text()


def test_every_value_gives_a_config_that_the_daemon_takes(rig):
    command = """echo "it's #1" ; reboot"""
    result = render(rig, mode="enforce", maxOut=3, runnerNamespaces=[], config="[gpu]\ncount = 8",
                    recovery={"command": command, "drain": True, "maxAtOnce": 2},
                    metrics={"podMonitor": True, "alerts": True, "dashboard": True})
    made = objects(result)
    files = made["ConfigMap", "runner-health"]["data"]
    assert files["recover.sh"] == command
    rig.config.write_text(files["runner-health.conf"])
    rig.cli("config", "--check", expect=0)
    assert "max_out = 3" in files["runner-health.conf"]

    shipped = SOURCE / "packaging/prometheus"
    assert made["PrometheusRule", "runner-health"]["spec"] == yaml.safe_load(
        (shipped / "alerts.yml").read_text())
    assert made["ConfigMap", "runner-health-dashboard"]["data"]["runner-health.json"] == (
        shipped / "dashboard.json").read_text()
    assert made["ClusterRoleBinding", "runner-health-pods"]["subjects"][0]["namespace"] == "ops"
    assert made["PodMonitor", "runner-health"]["metadata"]["namespace"] == "ops"


def test_pod_follows_the_usual_values(rig):
    toleration = {"key": "amd.com/gpu", "operator": "Exists"}
    made = objects(render(
        rig, image={"repository": "registry:5000/ci/health", "tag": "7", "pullPolicy": "Always"},
        imagePullSecrets=[{"name": "pull"}], tolerations=[toleration], affinity=None,
        nodeSelector={"pool": "gpu"}, priorityClassName="high", updateStrategy="OnDelete",
        labels={"team": "ci", "app.kubernetes.io/name": "other"}, annotations={"a": "b"}))
    assert all(each["metadata"]["labels"]["team"] == "ci" for each in made.values())
    spec = made["DaemonSet", "runner-health"]["spec"]
    metadata, pod = spec["template"]["metadata"], spec["template"]["spec"]
    assert spec["updateStrategy"] == {"type": "OnDelete"}
    assert spec["selector"]["matchLabels"].items() <= metadata["labels"].items()
    assert (metadata["labels"]["team"], metadata["annotations"]["a"]) == ("ci", "b")
    assert pod["tolerations"] == [{"key": "runner-health/unhealthy", "operator": "Exists"},
                                  toleration]
    assert "nodeAffinity" not in pod["affinity"] and pod["nodeSelector"] == {"pool": "gpu"}
    assert (pod["priorityClassName"], pod["imagePullSecrets"]) == ("high", [{"name": "pull"}])
    assert [pod["containers"][0][key] for key in ("image", "imagePullPolicy")] == [
        "registry:5000/ci/health:7", "Always"]


def test_second_release_shares_no_object_and_no_pod_with_the_first(rig):
    metrics = {"podMonitor": True, "alerts": True, "dashboard": True}
    first, second = (objects(render(rig, name, metrics=metrics))
                     for name in ("runner-health", "canary"))
    assert len(first) == len(second) and not first.keys() & second.keys()
    # An upgrade cannot change a selector.
    assert first["DaemonSet", "runner-health"]["spec"]["selector"] == {
        "matchLabels": {"app.kubernetes.io/name": "runner-health"}}
    assert second["DaemonSet", "canary-runner-health"]["spec"]["selector"] == {
        "matchLabels": {"app.kubernetes.io/name": "canary-runner-health"}}
    for each in second.values():
        if "roleRef" in each:
            assert (each["roleRef"]["kind"], each["roleRef"]["name"]) in second
            assert ("ServiceAccount", each["subjects"][0]["name"]) in second


def test_rollout_surges_unless_told_otherwise(rig):
    for values in {}, {"maxSurge": 0, "maxUnavailable": 2}:
        spec = objects(render(rig, **values))["DaemonSet", "runner-health"]["spec"]
        assert spec["updateStrategy"]["rollingUpdate"] == (
            values or {"maxSurge": "10%", "maxUnavailable": 0})


def test_image_as_one_string_is_refused_with_the_keys_to_use(rig):
    result = render(rig, image="registry/runner-health:1")
    assert result.returncode != 0 and "image.repository and image.tag" in result.stderr


@pytest.mark.parametrize("values", [{"mode": "enforcing"}, {"maxOut": "a few"}, {"maxout": 2},
                                    {"runnerNamespaces": "arc-runners"}, {"mode": None},
                                    {"recovery": {"maxAtOnce": None}},
                                    {"image": {"repository": "runner-health:1"}}])
def test_wrong_value_is_refused_by_name(rig, values):
    result = render(rig, **values)
    assert result.returncode != 0 and next(iter(values)) in result.stderr
