"""The container test with real Docker and the real runner, under the default settings."""

import json

import pytest

from sim.registry import Registry
from support.machine import Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]


def test_engine_that_answers_and_starts_no_container(rig, node):
    rig.config.write_text("")
    machine = Machine(rig).boot().make_devices()
    machine.start_docker()
    image = Registry(rig).add_image("tests", machine.make_layer("tests"))
    runner = machine.enroll_and_start(machine.add_runner(ROCR_VISIBLE_DEVICES="0"))

    def contents():
        return machine.run("docker ps -aq; docker images -aq | sort; docker network ls -q").stdout

    assert runner.run("before", container={"image": image})["result"] == "succeeded"
    machine.until_state("a", "idle")
    assert machine.status().finding("docker.container")["status"] == "skip"
    before = contents()

    runc = machine.run("command -v runc").stdout.strip()
    machine.run(f"mv {runc} {runc}.away")
    names = "first", "second", "third"
    for name in names:
        runner.queue(name, container={"image": image})
    report = machine.until_state("a", "withdrawn", timeout=90)
    assert "runc" in report.finding("docker.container", "fail")["message"]
    assert report.finding("docker.engine")["status"] == "ok"

    machine.run(f"mv {runc}.away {runc}")
    results = [runner.result(name)["result"] for name in names]
    assert (results[0], results[2]) == ("failed", "succeeded")
    machine.until_state("a", "idle")
    wait_until(lambda: contents() == before, explain=contents)

    def operator_test():
        reply = machine.run("runner-health test --json", check=False).stdout
        return json.loads(reply)["containers"][0]

    assert operator_test()["result"] == "passed"
    machine.run("chmod 600 /dev/dri/renderD128")
    assert "cannot use its devices: Permission denied" in operator_test()["message"]
