"""packaging/attach, rendered over fleets' own values. tests/cluster runs what it prints."""

import copy
from pathlib import Path

import pytest
import yaml

from support.arc import attach

pytestmark = pytest.mark.kubernetes
FLEETS = yaml.safe_load(Path(__file__).with_name("fleet-values.yaml").read_text())
PLAIN = {"name": "runner", "image": "fleet/runner:7"}


def attached(rig, values):
    result = attach(rig.folder, values)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)


def by_name(items):
    assert len({each["name"] for each in items}) == len(items)
    return {each["name"]: each for each in items}


def without_ours(template):
    spec = (template := copy.deepcopy(template))["spec"]
    runner = by_name(spec["containers"])["runner"]
    for owner, key in ((spec, "initContainers"), (spec, "volumes"), (runner, "volumeMounts"),
                       (runner, "env")):
        owner[key] = [each for each in owner[key] if not each["name"].startswith(
            ("runner-health", "RUNNER_HEALTH_", "ACTIONS_RUNNER_HOOK_JOB_"))]
        if not owner[key]:
            del owner[key]
    return template


@pytest.mark.parametrize("shape", FLEETS)
def test_fleet_keeps_all_of_its_values(rig, shape):
    theirs = FLEETS[shape]
    printed = attached(rig, theirs)
    assert {**printed, "template": without_ours(printed["template"])} == {
        key: theirs[key] for key in theirs.keys() & {"template", "containerMode"}}

    spec = printed["template"]["spec"]
    runner, (files, gate) = by_name(spec["containers"])["runner"], spec["initContainers"][-2:]
    assert by_name(runner["env"])["ACTIONS_RUNNER_HOOK_JOB_STARTED"]["value"].startswith(
        files["command"][-1])
    assert files["resources"] == gate["resources"] == runner["resources"]
    assert gate["image"] == runner["image"] and "privileged" not in gate.get("securityContext", {})
    for container in files, gate, runner:
        assert by_name(container["volumeMounts"]).keys() <= by_name(spec["volumes"]).keys()

    assert ("--pod-info" in gate["command"]) == ("runner-health-podinfo" in str(runner)) == (
        shape in ("no Docker", "dind by containerMode", "dind by hand"))
    assert ("DOCKER_HOST" in by_name(gate["env"])) == shape.startswith("dind")
    # Only there does the job's pod have to fit on the runner's node.
    assert ("ACTIONS_RUNNER_CONTAINER_HOOK_TEMPLATE" in by_name(gate["env"])) == (
        "job-pod" in by_name(gate["volumeMounts"])) == (shape == "kubernetes")
    assert "wrapper" not in by_name(gate["volumeMounts"])


def test_our_image_and_its_pull_secret_join_the_fleets(rig):
    spec = attached(rig, {**FLEETS["no Docker"], "runnerHealth": {
        "image": {"repository": "registry:5000/health", "tag": "9"},
        "imagePullSecrets": [{"name": "theirs"}, {"name": "ours"}]}})["template"]["spec"]
    assert spec["initContainers"][0]["image"] == "registry:5000/health:9"
    assert spec["imagePullSecrets"] == [{"name": "theirs"}, {"name": "ours"}]


def of_pod(**spec):
    return {"template": {"spec": {"containers": [PLAIN], **spec}}}


@pytest.mark.parametrize("values, words", [
    ({"runner": {"container": PLAIN}}, "no container named runner"),
    (of_pod(containers=[{**PLAIN, "env": {"A": "b"}}]), "containers/0/env"),
    (of_pod(initContainers=[{"name": "runner-health"}]), 'already has "runner-health"'),
    ({**of_pod(), "containerMode": {"type": "docker"}}, "containerMode/type"),
    ({**of_pod(), "runnerHealth": {}}, "set runnerHealth.image.repository"),
    ({**of_pod(), "runnerHealth": {"gpus": 2}}, "gpus")])
def test_bad_values_are_refused_with_the_cause(rig, values, words):
    result = attach(rig.folder, values)
    assert result.returncode != 0 and words in result.stderr and not result.stdout
