"""The product's main job, as an operator first tries it: the package, and no config."""

import json

import pytest
import yaml

from sim.registry import Registry
from support.rig import SOURCE
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]
SHOW_GPUS = 'echo "gpus=[$ROCR_VISIBLE_DEVICES]"'
EXAMPLE = yaml.safe_load((SOURCE / "examples/workflow-container.yml").read_text())
OPTIONS = EXAMPLE["jobs"]["test"]["container"]["options"]


@pytest.fixture
def machine(rig, bare_machine):
    bare_machine.start_docker()
    bare_machine.run(f"apt-get install -y {rig.folder}/runner-health_*.deb")
    wait_until(bare_machine.answers)
    return bare_machine


def test_two_runners_work_through_a_fault_and_nothing_is_lost(rig, node, machine):
    registry = Registry(rig)
    image = registry.add_image("tests", machine.make_layer("tests"), user="1234")
    database, spare = (registry.add_image(name, machine.make_layer(name, size))
                       for name, size in (("database", 0), ("spare", 100)))
    machine.make_layer("local", 100)
    machine.run("set -e; mount -o remount,size=1G /var/lib/docker; docker import /local.tar local; "
                f"docker pull {spare}")
    a, b = (machine.enroll_and_start(machine.add_runner(name, ROCR_VISIBLE_DEVICES=gpus))
            for name, gpus in (("a", "0,1"), ("b", "2,3")))
    assert "OAuth" in (a.directory / ".credentials").read_text()
    cache = a.directory / "_work/hf-cache"
    machine.run(f"install -d -o ci {cache.parent}; install -d -o 3000 {cache}; "
                f"install -m 600 -o 3000 /etc/hostname {cache}/token")
    container = {"image": image, "options": OPTIONS}

    def expect(runner, name, words):
        result = runner.result(name)
        assert (result["result"], result["annotations"]) == ("succeeded", []), runner.job_log(name)
        assert words in runner.job_log(name)

    a.queue("run", SHOW_GPUS, "RUNNER_TRACKING_ID= setsid sleep 7000 >/dev/null 2>&1 &")
    b.queue("container", SHOW_GPUS, "touch made-by-root; : <>/dev/kfd", container=container)
    expect(a, "run", "gpus=[0,1]")
    expect(b, "container", "gpus=[2,3]")
    a.queue("services", "docker ps", services={"database": {"image": database}})
    end = b.begin_long_job("through the fault")
    expect(a, "services", database)

    node.gpus[0].set_device(open_error=5)
    machine.until_state("a", "withdrawn", timeout=120)
    a.queue("waits", SHOW_GPUS, container=container)
    # To a tenth, which is below the default clean_below.
    machine.run("fallocate -l $(($(df -m --output=avail /var/lib/docker | tail -1) - 100))M "
                "/var/lib/docker/other-data")
    wait_until(lambda: "spare" not in machine.images(), 120)
    assert a.events("acquirejob", "waits") == []
    node.gpus[0].set_device()
    machine.until_state("a", "idle", "busy", timeout=180)
    expect(a, "waits", "gpus=[0,1]")
    end()
    expect(b, "through the fault", "clean: job")

    assert len(b.events("session")) == 1
    assert "local" in machine.images() and machine.run("pgrep -xf 'sleep 7000'").stdout
    assert [path.stat().st_uid for path in (cache, cache / "token")] == [3000, 3000]
    records = json.loads(machine.run("runner-health history --type job --json").stdout)["records"]
    assert sorted(record["outcome"] for record in records) == ["clean"] * 4 + ["leaked"]
    assert machine.status()["problems"] == []
    for command in "status", "env a", "wait a", f"check --sysroot {rig.sysroot}":
        machine.run(f"{machine.simulator} runner-health {command}", user="ci")
    assert "denied" in machine.run("ls /etc/runner-health", False, "ci").stderr


def test_full_disk_costs_the_jobs_retagged_nightlies_and_not_the_operators_image(rig, machine):
    registry = Registry(rig)
    machine.run("mount -o remount,size=400M /var/lib/docker")
    runner = machine.enroll_and_start(machine.add_runner())
    end = runner.begin_long_job("beside the operator")
    machine.run("set -e; docker run --name base --network none box "
                "dd if=/dev/urandom of=/data bs=1M count=30; docker commit base operators; "
                "docker rm base; docker run --rm --network none operators true")
    end()
    for night in range(2):
        image = registry.add_image(f"night{night}", machine.make_layer(f"night{night}", 40))
        name = f"example/nightly:{night}"
        assert runner.run(f"night{night}", f"docker pull {image}; docker tag {image} {name}",
                          f"docker run --rm $GPU_FLAG {name} true")["result"] == "succeeded"
    machine.run("fallocate -l $(($(df -m --output=avail /var/lib/docker | tail -1) - 12))M "
                "/var/lib/docker/other-data")
    wait_until(lambda: "night0" not in machine.images(), 90, lambda: machine.status().troubles())
    assert runner.run("next")["result"] == "succeeded" and "operators" in machine.images()
