"""Pruning with real engines: Docker's classic image store, and its containerd store."""

import json

import pytest

from sim.registry import Registry
from sim.runner import Runner
from support.machine import CI_UID, DOCKER_CONFIG, NEW_TREE, Machine
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine]
IN_VAIN = "pruning cannot free enough"


def ask_for_room(machine, path, more_mib):
    free = int(machine.run(f"df -m --output=avail {path}").stdout.split()[1])
    machine.configure(f"[disk {path}]\nclean_below = {free + 10}MiB\n"
                      f"clean_to = {free + more_mib}MiB")


@pytest.mark.runner
def test_pulled_images_are_pruned_by_last_use(rig, node):
    machine, registry = Machine(rig), Registry(rig)
    machine.configure("[cleanup]\nkeep_images = */kept")
    machine.boot().start_docker()
    stale, second, used, kept, fresh = (
        registry.add_image(name, layer) for names in ("stale second", "used", "kept", "fresh")
        for layer in [machine.make_layer(names[:4], 20)] for name in names.split())
    machine.make_layer("local", 20)
    machine.run(f"set -e; docker import /local.tar local; "
                f"for name in {stale} {second} {used} {kept}"
                "; do docker pull $name; done; docker volume create cache")
    machine.run("docker create --name stranger box true; docker commit stranger child; "
                "docker rm stranger; docker create --name stranger child true")
    runner = machine.enroll_and_start(machine.add_runner())
    assert runner.run("use", f"docker run --rm --network none {used} true")["result"] == "succeeded"
    runner.queue("live", f"docker pull {fresh}", "sleep 1000")
    wait_until(lambda: machine.run("pgrep -xf 'sleep 1000'", False).stdout, 90)

    ask_for_room(machine, "/var/lib/docker", 10)
    wait_until(lambda: "removed" in machine.run("runner-health history").stdout)
    assert machine.images() == ["box", "child", "fresh", "kept", "local", "used"]
    ask_for_room(machine, "/var/lib/docker", 100000)
    wait_until(lambda: IN_VAIN in str(machine.journal()))
    assert machine.images() == ["box", "child", "fresh", "kept", "local"]
    assert machine.run("docker volume ls -q").stdout == "cache\n"


def test_containerd_store_that_was_moved_to_another_disk(rig, node):
    machine, registry = Machine(rig, tree=NEW_TREE), Registry(rig)
    config = {key: value for key, value in DOCKER_CONFIG.items() if key != "storage-driver"}
    machine.write("/etc/docker/daemon.json",
                  json.dumps(config | {"features": {"containerd-snapshotter": True}}))
    machine.write("/etc/containerd/config.toml", 'version = 2\nroot = "/nvme/containerd"\n'
                  'disabled_plugins = ["io.containerd.grpc.v1.cri"]\n')
    machine.write("/etc/fstab", "tmpfs /nvme tmpfs size=400M 0 0\n"
                  "tmpfs /var/lib/containerd tmpfs size=10M 0 0\n")
    runner = Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure(f"[runner a]\ndirectory = {runner.directory}\nenrolled = yes")
    machine.boot().start_docker()
    pulled = registry.add_image("pulled", machine.make_layer("pulled", 20))
    machine.make_layer("local", 20)
    machine.run(f"set -e; docker pull {pulled}; docker import /local.tar local; "
                "docker run --rm --network none box true")
    machine.run("cat /dev/zero >/var/lib/containerd/filler", check=False)
    machine.until_finding("disk.space", "ok", "/nvme/containerd")
    assert machine.status()["verdict"] == "healthy"

    ask_for_room(machine, "/nvme/containerd", 100000)
    wait_until(lambda: machine.images() == ["box", "local"], 40, machine.journal)
    wait_until(lambda: IN_VAIN in str(machine.journal()), 40, machine.journal)
    assert machine.images() == ["box", "local"]
    machine.run("cat /dev/zero >/nvme/filler", check=False)
    machine.until_finding("disk.space", "fail", "/nvme/containerd")
