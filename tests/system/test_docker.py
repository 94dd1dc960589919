"""docker.engine against a real engine, under real systemd."""

import pytest

from sim.runner import Runner
from support.machine import CI_UID, Machine

pytestmark = [pytest.mark.root, pytest.mark.machine]


def test_real_engine_in_each_state(rig, node):
    machine = Machine(rig)
    runner = Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure(f"[docker]\nrequired = auto\ntimeout = 2s\n"
                      f"[runner a]\ndirectory = {runner.directory}")
    machine.boot()

    def finding():
        return machine.check("--only docker.engine").finding("docker.engine")

    def assert_state(status, words):
        found = finding()
        assert found["status"] == status and words in found["message"], found

    assert_state("skip", "no Docker")
    machine.run("systemctl start docker.socket")
    assert_state("warn", "starts on demand")
    assert machine.unit_state("docker") == "inactive"

    machine.run("systemctl start docker")
    assert_state("fail", "Permission denied")
    assert "usermod -aG docker ci" in finding()["advice"]
    machine.run("usermod -aG docker ci")
    assert_state("ok", "answers at unix:///var/run/docker.sock")
    assert machine.check().finding("disk.space", subject="/var/lib/docker")["status"] == "ok"

    for unit, words in ("docker", "not answer a ping"), ("containerd", "containerd may be dead"):
        machine.run(f"systemctl kill --kill-who=main -s STOP {unit}")
        assert_state("fail", words)
        machine.run(f"systemctl kill --kill-who=main -s CONT {unit}")
    machine.until_finding("docker.engine", "ok", timeout=40)

    machine.run("systemctl stop docker.service")
    assert_state("fail", "is stopped")
    machine.until(lambda report: "is stopped" in report.finding("docker.engine")["message"])
    assert (machine.unit_state("docker"), machine.unit_state("docker.socket")) == (
        "inactive", "active")
    machine.run("systemctl stop docker.socket; rm -f /run/docker.sock; "
                "systemctl restart runner-health")
    assert "No such file" in machine.until_finding("docker.engine", "fail")["message"]
