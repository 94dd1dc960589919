"""docker.engine against a real engine, under real systemd."""

import pytest

from sim.runner import Runner
from support.machine import CI_UID, Machine

pytestmark = [pytest.mark.root, pytest.mark.machine]

STOPS = 8
# Has itself stopped in the middle of /version, and stays to note what else it is asked. The tree
# has no Python.
STOPPING_ENGINE = r"""
$SIG{TERM} = sub { $stopping = 1 };
open(LISTENER, "<&=3");
while (1) {
    accept(CLIENT, LISTENER) or next;
    $path = (split " ", <CLIENT>)[1];
    1 while <CLIENT> =~ /\S/;
    system("echo $path >>/run/asked");
    system("systemctl stop --no-block docker.service") if $path eq "/version";
    select(undef, undef, undef, 0.01) while $path eq "/version" && !$stopping;
    syswrite(CLIENT, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}");
    close(CLIENT);
}
"""


def test_real_engine_in_each_state(rig, node):
    machine = Machine(rig)
    runner = Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure(f"[docker]\ntimeout = 2s\n"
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


def test_engine_that_is_stopped_between_two_requests_is_asked_no_more(rig, node):
    machine = Machine(rig)
    runner = Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure(f"[docker]\nrequired = yes\n[runner a]\ndirectory = {runner.directory}")
    machine.write("/opt/engine.pl", STOPPING_ENGINE)
    machine.write("/etc/systemd/system/docker.service",
                  "[Service]\nExecStart=perl /opt/engine.pl\n")
    machine.boot()
    machine.run("systemctl stop runner-health.socket runner-health; usermod -aG docker ci; "
                "systemctl start docker.socket; systemctl start docker")
    machine.check("--only docker.engine")
    assert set(machine.run("cat /run/asked").stdout.split()) == {"/_ping", "/version"}


def test_no_stop_of_the_engine_is_undone_however_often_it_is_asked(rig, node):
    machine = Machine(rig)
    machine.configure("[daemon]\ninterval = 50ms\nbackoff_limit = 0")
    for name in "abcd":
        runner = Runner(rig.folder / name, name, uid=CI_UID)
        machine.configure(f"[runner {name}]\ndirectory = {runner.directory}")
    machine.boot().run("usermod -aG docker ci")
    for _ in range(STOPS):
        machine.run("systemctl reset-failed docker docker.socket; systemctl start docker")
        machine.until(lambda report: len(report.findings("docker.leftovers", "ok")) == 4 ==
                      len(report.findings("docker.engine", "ok")), 60)
        machine.run("systemctl stop docker.service")
        machine.until(lambda report: all("is stopped" in finding["message"]
                                         for finding in report.findings("docker.engine")))
        assert machine.unit_state("docker") == "inactive"


def test_stopped_engine_is_not_woken_while_systemd_is_too_busy_to_say(rig, node):
    machine = Machine(rig)
    runner = Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure(f"[runner a]\ndirectory = {runner.directory}")
    machine.boot().run("usermod -aG docker ci; runner-health reload; systemctl start docker")
    machine.until_finding("docker.engine", "ok")
    machine.run("systemctl stop docker.service")
    machine.until(lambda report: "is stopped" in report.finding("docker.engine")["message"])
    # systemd answers nothing while it waits for a generator.
    generator = "/etc/systemd/system-generators/slow"
    machine.write(generator,
                  "#!/bin/sh\ntouch /run/busy; while [ -e /run/busy ]; do sleep 0.1; done\n")
    machine.run(f"chmod +x {generator}; systemctl daemon-reload >/dev/null 2>&1 & "
                "until [ -e /run/busy ]; do sleep 0.1; done")
    finding = machine.check("--only docker.engine").finding("docker.engine")
    machine.run(f"rm {generator} /run/busy; systemctl daemon-reload")
    assert machine.unit_state("docker") == "inactive"
    assert finding["status"] == "unknown" and "systemd" in finding["message"]


def test_real_engines_death_and_return_are_seen_with_no_round(rig, node):
    machine = Machine(rig)
    runner = Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure(f"[daemon]\ninterval = 1h\n[runner a]\ndirectory = {runner.directory}")
    machine.write("/etc/systemd/system/docker.service.d/stay-dead.conf", "[Service]\nRestart=no\n")
    machine.boot().run("usermod -aG docker ci; runner-health reload; systemctl start docker")
    machine.until_finding("docker.engine", "ok")
    machine.run("systemctl kill -s KILL docker.service")
    machine.until_finding("docker.engine", "fail")
    machine.run("systemctl start docker")
    machine.until_finding("docker.engine", "ok")


def test_real_engine_that_is_out_of_descriptors_fails(rig, node):
    machine = Machine(rig)
    runner = Runner(rig.folder / "a", "a", uid=CI_UID)
    machine.configure(f"[runner a]\ndirectory = {runner.directory}")
    machine.boot().run("usermod -aG docker ci; runner-health reload; systemctl start docker")
    machine.until_finding("docker.leftovers", "ok", timeout=60)
    machine.run("prlimit --nofile=8: --pid $(systemctl show -P MainPID docker)")
    assert "did not answer" in machine.until_finding("docker.engine", "fail", timeout=40)["message"]
