"""The Helm chart, as it renders. tests/cluster installs it."""

import json
import subprocess

import pytest
import yaml

from support.rig import SOURCE
from support.services import KUBE

pytestmark = pytest.mark.kubernetes


def render(rig, **values):
    (path := rig.folder / "values.json").write_text(json.dumps(values))
    return subprocess.run([KUBE / "helm", "template", "rh", SOURCE / "packaging/helm",
                           "-n", "ops", "-f", path], capture_output=True, text=True)


def test_plain_manifests_are_the_chart_with_its_defaults(rig):
    subprocess.run(["make", "-s", "-C", SOURCE, "manifests", f"MANIFESTS={rig.folder}"], check=True,
                   capture_output=True)
    for name in "rbac.yaml", "daemonset.yaml":
        shipped = SOURCE / "packaging/kubernetes" / name
        assert (rig.folder / name).read_text() == shipped.read_text()


def test_every_value_gives_a_config_that_the_daemon_takes(rig):
    command = """echo "it's #1" ; reboot"""
    result = render(rig, mode="enforce", maxOut=3, runnerNamespaces=[], config="[gpu]\ncount = 8",
                    recovery={"command": command, "drain": True, "maxAtOnce": 2},
                    metrics={"podMonitor": True, "alerts": True, "dashboard": True})
    made = {(each["kind"], each["metadata"]["name"]): each
            for each in yaml.safe_load_all(result.stdout) if each}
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


@pytest.mark.parametrize("values", [{"mode": "enforcing"}, {"maxOut": "a few"}, {"maxout": 2},
                                    {"runnerNamespaces": "arc-runners"}])
def test_wrong_value_is_refused_by_name(rig, values):
    result = render(rig, **values)
    assert result.returncode != 0 and next(iter(values)) in result.stderr
