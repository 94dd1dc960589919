"""The real runner in its units, with systemd as PID 1."""

import os
import pty
import random

import time

import pytest

from support.machine import CI_UID, RENDER_GID, STOCK_UNIT, Machine
from support.real_runner import RUNTIME
from support.series import Series
from support.waiting import wait_until

pytestmark = [pytest.mark.root, pytest.mark.machine, pytest.mark.runner]


@pytest.fixture
def machine(rig, node):
    machine = Machine(rig)
    machine.configure("[daemon]\nbackoff_limit = 0")
    yield machine
    if machine.nspawn:
        print(machine.run("journalctl -o short-precise -n 80", check=False).stdout)


@pytest.fixture
def runner(machine):
    runner = machine.add_runner()
    return machine.boot().enroll_and_start(runner)


@pytest.fixture
def fault(node):
    return lambda on: node.gpus[0].render_node().chmod(0o600 if on else 0o660)


def test_faults_at_random_moments_harm_no_job(rig):
    counts = Series(rig, seed=7, acquire_seconds=6).play(rounds=5, long_seconds=4)
    assert counts["faults seen"] and counts["jobs passed"]
    assert counts["jobs harmed"] == counts["jobs taken with the fault known"] == 0


def test_service_is_found_ready_watched_and_logged(machine, fault):
    runner = machine.add_runner()
    machine.boot()
    found = machine.until(lambda report: report["runners"] and report["runners"][0]["name"] == "a")
    assert (found.runner("a")["unit"], found.runner("a")["state"]) == (runner.unit, "down")

    fault(True)
    machine.until_verdict("unhealthy")
    show = "systemctl show runner-health --value -p "
    wait_until(lambda: machine.run(show + "StatusText").stdout.startswith("unhealthy: gpu.access"))
    assert machine.run(show + "WatchdogTimestampMonotonic").stdout.strip() != "0"
    assert [(e["STATUS"], e["RUNNER"], e["PRIORITY"])
            for e in machine.journal("CHECK=gpu.access")] == [("fail", "a", "3")]

    machine.run("systemctl reload runner-health; systemctl stop runner-health.service")
    assert machine.answers(), "the socket starts it again"


def test_idle_runner_is_out_within_an_interval_and_five_seconds_and_comes_back(
        machine, runner, fault):
    fault(True)
    machine.until_state("a", "withdrawn", timeout=0.2 + 5)
    assert machine.unit_state(runner.unit) == "inactive" and runner.events("session-deleted")
    runner.queue("waits")
    fault(False)
    assert runner.result("waits")["result"] == "succeeded"


def test_unit_that_stops_with_an_error_is_not_left_failed(machine, runner, fault):
    folder = f"/run/systemd/system/{runner.unit}.d"
    machine.run(f"mkdir -p {folder}; printf '[Service]\\nExecStopPost=/bin/false\\n' "
                f">{folder}/error.conf; systemctl daemon-reload")
    fault(True)
    machine.until_state("a", "withdrawn")
    assert machine.unit_state(runner.unit) == "inactive"
    wait_until(lambda: "Failed with result" in machine.run(f"journalctl -u {runner.unit}").stdout)


def test_neither_a_manual_start_nor_a_boot_gets_past_the_gate(machine, runner):
    machine.run("runner-health hold a --reason repair")
    machine.run(f"systemctl start {runner.unit}")
    machine.reboot()
    assert machine.status().runner("a")["held"] and machine.unit_state(runner.unit) == "inactive"
    assert len(runner.events("session")) == 1
    machine.run("runner-health release a")
    assert runner.run("job")["result"] == "succeeded"

    machine.run("runner-health hold a; systemctl stop runner-health.socket runner-health.service")
    machine.run(f"systemctl start {runner.unit}")
    assert machine.unit_state(runner.unit) == "inactive"
    machine.run("runner-health release a", check=False)
    machine.run(f"systemctl start {runner.unit}")
    assert runner.run("without the daemon")["result"] == "succeeded"


def test_we_start_only_what_we_stopped_and_stop_no_forged_unit(machine, runner, fault):
    machine.run("systemd-run --unit victim sleep 600")
    (runner.directory / ".service").write_text("victim.service\n")
    old = machine.status().runner("a")["listener_pid"]
    machine.run("runner-health restart a")
    assert machine.status().runner("a")["listener_pid"] not in (None, old)
    assert machine.unit_state("victim") == machine.unit_state(runner.unit) == "active"

    machine.configure("[local]\nrestart_dead = yes")
    machine.run(f"systemctl stop {runner.unit}")
    machine.until_state("a", "down")
    fault(True)
    machine.until_verdict("unhealthy")
    fault(False)
    machine.until_verdict("healthy")
    machine.run("runner-health clear")
    assert machine.unit_state(runner.unit) == "inactive"

    machine.run(f"systemctl start {runner.unit}")
    pid = machine.until_state("a", "idle").runner("a")["listener_pid"]
    sessions = len(runner.events("session"))
    machine.run(f"systemctl kill --kill-who=all -s KILL {runner.unit}", check=False)
    machine.until(lambda report: report.runner("a")["listener_pid"] not in (None, pid))
    runner.until_event("session", count=sessions + 1)


def test_unit_that_the_operator_has_disabled_stays_down(machine, runner, fault):
    fault(True)
    machine.until_state("a", "withdrawn")
    machine.run(f"systemctl disable --now {runner.unit}")
    machine.reboot()
    fault(False)
    machine.until_verdict("healthy")
    machine.until_state("a", "down")
    assert machine.unit_state(runner.unit) == "inactive"


def test_hold_outlives_a_config_typo_a_new_name_and_a_boot_without_the_daemon(machine, runner):
    end = runner.begin_long_job("cut short")
    machine.run("runner-health hold a --timeout 0", check=False)
    machine.run("sed -i 's/runner a]/runner new]/' /etc/runner-health/conf.d/runner-a.conf; "
                "systemctl reload runner-health")
    machine.write("/etc/runner-health/conf.d/typo.conf", "[job]\nwiat = 30s\n")
    assert machine.run("systemctl reload runner-health", check=False).returncode != 0
    machine.run("systemctl mask runner-health.service runner-health.socket")
    machine.reboot()
    end()
    assert machine.unit_state(runner.unit) == "inactive"

    machine.run("systemctl unmask runner-health.service runner-health.socket; "
                "systemctl start runner-health")
    assert "the last good settings" in str(machine.until_state("new", "withdrawn")["problems"])
    machine.run("runner-health release new")
    machine.until_state("new", "idle", "connecting")


def test_runner_that_gets_no_session_after_our_start_is_started_again(machine, runner):
    """SIGINT stands in for the four minutes after which the listener gives up by itself."""
    runner.control("set", {"conflict": True})
    machine.run("runner-health restart a")
    machine.until_state("a", "connecting")
    machine.run("systemctl restart runner-health")
    runner.control("set", {"conflict": False})
    machine.run(f"kill -INT {machine.status().runner('a')['listener_pid']}")
    runner.until_event("session", count=2)


def test_restart_waits_for_the_job_and_can_follow_changes_unasked(rig, machine, runner):
    finish = runner.begin_long_job("long")
    runner.queue("next", 'echo "[$ADDED]"')
    with open(runner.directory / ".env", "a") as file:
        file.write("ADDED=1\n")
    restart = rig.spawn(*machine.command("runner-health restart a"))
    machine.until(lambda report: report.runner("a")["restart_pending"])
    machine.run("systemctl restart runner-health")
    finish()
    assert restart.wait(90) == 0
    assert [runner.result(name)["result"] for name in ("long", "next")] == ["succeeded"] * 2
    assert "[1]" in runner.job_log("next")

    machine.configure("[local]\nrestart_on_change = yes")
    machine.run("usermod -aG audio ci")
    runner.until_event("session", count=3)
    runner.run("groups", "id -Gn")
    assert "audio" in runner.job_log("groups")


def test_daemon_killed_at_any_step_harms_no_job_and_strands_no_runner(machine, runner):
    chance = random.Random(3)
    for number in range(4):
        finish = runner.begin_long_job(f"job{number}")
        machine.run("runner-health hold a --timeout 0", check=False)
        finish()
        if number % 2:
            runner.result(f"job{number}")
        time.sleep(chance.uniform(0, 0.2 if number % 2 else 1))
        machine.run("systemctl kill -s KILL runner-health.service", check=False)
        assert runner.result(f"job{number}")["result"] == "succeeded"
        wait_until(machine.answers)
        assert machine.until_state("a", "withdrawn").runner("a")["held"]
        machine.run("runner-health release a")
    assert runner.run("last")["result"] == "succeeded"


def test_state_disk_that_takes_no_write_loses_no_hold(machine, runner):
    machine.run("mount --bind -o ro /var/lib/runner-health /var/lib/runner-health")
    machine.run("runner-health hold a")
    machine.run("systemctl kill -s KILL runner-health.service", check=False)
    wait_until(machine.answers)
    assert "Read-only" in machine.until(lambda report: report["problems"])["problems"][0]
    assert machine.status().runner("a")["held"]
    machine.run("runner-health release a")
    assert runner.run("job")["result"] == "succeeded"


def test_first_restart_gets_between_the_jobs_of_a_queue_without_our_hooks(machine):
    runner = machine.add_runner()
    machine.boot().run(f"systemctl start {runner.unit}")
    finish = runner.begin_long_job("first")
    runner.queue("second", 'echo "[$RUNNER_GPU_COUNT]"')
    machine.run(f"runner-health enroll {runner.directory}")
    machine.run("runner-health restart a --timeout 0", check=False)
    finish()
    assert [runner.result(name)["result"] for name in ("first", "second")] == ["succeeded"] * 2
    assert "[8]" in runner.job_log("second")


def test_unit_that_holds_two_runners_is_never_stopped(machine):
    other = machine.add_runner("b")
    unit = STOCK_UNIT.replace("{0}/runsvc.sh", f"/bin/sh -c './run.sh & {other.directory}/run.sh'")
    runner = machine.add_runner(unit=unit.replace("KillMode=process", ""))
    machine.boot().enroll_and_start(runner)
    finish = other.begin_long_job("job")
    machine.run("runner-health hold a")
    finish()
    assert other.result("job")["result"] == "succeeded"


def test_needrestart_leaves_runners_alone(machine):
    stock, other = machine.add_runner(), machine.add_runner(
        "b", path="/etc/systemd/system/gha.service")
    other.unit = "gha.service"
    machine.boot().run(f"runner-health enroll {other.directory} --unit {other.unit}")
    machine.enroll_and_start(other)
    machine.run(f"systemctl start {stock.unit}; systemd-run --unit bystander sleep 600")
    stock.until_event("poll")
    machine.run("cd /usr/lib/*-linux-gnu; cp libc.so.6 new; mv new libc.so.6")
    plan = machine.run("needrestart -l -r a </dev/null 2>&1 || true").stdout
    restarted, deferred = plan.split("being deferred")
    assert "bystander" in restarted and stock.unit in deferred and other.unit in deferred
    assert len(stock.events("session")) == len(other.events("session")) == 1


def test_config_sh_on_a_held_runner_is_left_alone_and_the_runner_comes_back(rig, machine, runner):
    machine.run("runner-health hold a")
    ours, theirs = pty.openpty()
    rig.cleanups.callback(os.close, ours)
    config = rig.spawn(*machine.command(
        f"cd {runner.directory}; exec systemd-run -q --scope setpriv --reuid ci --regid ci "
        f"--init-groups env LD_LIBRARY_PATH={RUNTIME.get('LD_LIBRARY_PATH', '')} ./config.sh remove"
    ), stdin=theirs, stdout=theirs, stderr=theirs)
    os.close(theirs)
    wait_until(lambda: b"token" in os.read(ours, 4096), 60)
    machine.run("systemctl restart runner-health; runner-health hold a; runner-health release a")
    assert runner.run("job")["result"] == "succeeded" and config.poll() is None


def test_unit_outlives_a_step_that_is_killed_for_memory(machine, runner):
    """This machine has no memory controller, so the test stops at the unit's policy."""
    show = f"systemctl show --value -p OOMPolicy {runner.unit}"
    assert machine.run(show).stdout == "continue\n"
    machine.run(f"sed -i /OOMPolicy/d /etc/systemd/system/{runner.unit}.d/runner-health.conf; "
                "systemctl daemon-reload")
    finding = machine.until_finding("runner.service", "warn", runner.unit)
    assert "killed for memory" in finding["message"]
    machine.run(finding["advice"].split("`")[1])
    assert machine.run(show).stdout == "continue\n"
    machine.until(lambda report: not report.findings("runner.service", "warn"))


def test_missing_gate_is_reported(machine, runner):
    machine.until(lambda report: not report.findings("runner.service", "warn"))
    machine.run(f"rm -r /etc/systemd/system/{runner.unit}.d; systemctl daemon-reload")
    assert "no gate" in machine.until_finding("runner.service", "warn")["message"]


def test_unenroll_brings_the_runner_back_and_leaves_nothing(machine, runner, fault):
    fault(True)
    machine.until_state("a", "withdrawn")
    machine.run(f"runner-health unenroll {runner.directory}")
    assert runner.run("job")["result"] == "succeeded"
    assert "runner-health" not in runner.job_log("job")
    assert "ExecCondition" not in machine.run(f"systemctl cat {runner.unit}").stdout


def test_template_unit_of_an_ephemeral_runner(machine, fault):
    """It registers afresh for each job, as a just-in-time runner does."""
    unit = STOCK_UNIT.replace("runsvc.sh", "run.sh").replace(
        "KillMode=process", "Restart=always\nExecStartPre=/bin/sh -c 'cp -a saved/. .'")
    runner = machine.add_runner(unit=unit, path="/etc/systemd/system/gha@.service", ephemeral=True)
    runner.unit = "gha@a.service"
    machine.boot().run(f"cd {runner.directory}; mkdir saved; cp .runner .credentials* saved",
                       user="ci")
    machine.run(f"runner-health enroll {runner.directory} --unit {runner.unit}")
    machine.enroll_and_start(runner)

    finish = runner.begin_long_job("first")
    runner.queue("second")
    fault(True)
    machine.until_verdict("unhealthy")
    finish()
    assert runner.result("first")["result"] == "succeeded"
    assert machine.until_state("a", "withdrawn").runner("a")["ephemeral"]
    assert runner.events("acquirejob", "second") == []
    fault(False)
    assert runner.result("second")["result"] == "succeeded"


def test_user_unit(machine, fault):
    unit = STOCK_UNIT.replace("User=ci\n", "").replace("multi-user", "default")
    runner = machine.add_runner(unit=unit, path="/etc/systemd/user/gha.service")
    machine.boot().run(f"loginctl enable-linger ci; systemctl start user@{CI_UID}")
    machine.run("systemctl --user start gha", user="ci")
    runner.until_event("poll")
    machine.run(f"runner-health enroll {runner.directory} && runner-health restart a")
    runner.run("job", 'echo "$GPU_FLAG"')
    assert f"--group-add={RENDER_GID}" in runner.job_log("job")

    fault(True)
    machine.until_state("a", "withdrawn")
    machine.run("systemctl --user start gha", user="ci")
    assert machine.unit_state("gha", "ci") == "inactive"
    fault(False)
    assert runner.run("after")["result"] == "succeeded"
