"""The steps of a withdrawal, on a stand-in listener. system/ has the real one."""

import os
import signal
import socket
import subprocess
import time

import pytest

from sim.node import GIB
from support.waiting import wait_until

UID = 4200


@pytest.fixture
def runner(rig, node):
    rig.configure("[local]\nquiet_time = 300ms")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    return runner


def pause_in_completed_hook(rig, node, runner):
    job = runner.begin_job()
    job.started()
    node.gpus[0].set_on_bus(False)
    assert job.completed().status == 0
    assert runner.state() == "T"
    return job


def test_busy_runner_is_left_alone_until_its_job_ends(rig, node, runner):
    job = runner.begin_job()
    job.started()
    node.gpus[0].set_on_bus(False)
    rig.until(lambda report: any(finding["latched"] for finding in report["findings"]))
    assert runner.state() == "S"
    job.completed()
    assert runner.state() == "T"
    job.end()
    assert runner.listener.wait(20) == -signal.SIGINT
    rig.until_state("a", "withdrawn")
    assert "we did not stop it" not in rig.log.read_text()


def test_runner_whose_completed_hook_never_came_is_withdrawn(rig, node, runner):
    job = runner.begin_job()
    job.started()
    node.gpus[0].leak(50 * GIB)
    job.end()
    assert runner.listener.wait(20) == -signal.SIGINT


def test_strays_that_the_runner_kills_cost_no_withdrawal(rig, node, runner):
    rig.configure("[cleanup]\nprocesses = no")
    rig.reload()
    job = runner.begin_job()
    job.started()
    stray = job.spawn()
    node.gpus[0].hold(stray, 50 * GIB)
    assert "left by the job that is ending" in job.completed().output
    assert runner.state() == "T"
    job.end()
    node.release(stray)
    wait_until(lambda: runner.state() == "S")
    assert rig.until_state("a", "idle")["verdict"] == "healthy"


def test_listener_with_an_unread_offer_is_killed_and_not_woken(rig, node, runner):
    with socket.create_server(("127.0.0.1", 0)) as service:
        print(f"exec 9<>/dev/tcp/127.0.0.1/{service.getsockname()[1]}", flush=True,
              file=runner.listener.stdin)
        with service.accept()[0] as poll:
            job = pause_in_completed_hook(rig, node, runner)
            poll.sendall(b"a job")
            job.end()
            assert runner.listener.wait(20) == -signal.SIGKILL


@pytest.mark.parametrize("unread, end", [(b"", signal.SIGINT), (bytes(31), signal.SIGINT),
                                         (bytes(200), signal.SIGKILL)],
                         ids=["plain", "with TLS's goodbye", "after an offer"])
def test_connection_that_the_service_has_closed_is_no_offer(rig, node, runner, unread, end):
    with socket.create_server(("127.0.0.1", 0)) as service:
        print(f"exec 9<>/dev/tcp/127.0.0.1/{service.getsockname()[1]}", flush=True,
              file=runner.listener.stdin)
        with service.accept()[0] as connection:
            connection.sendall(unread)
    rig.cli("hold", "a", expect=0)
    assert runner.listener.wait(1) == -end


def test_worker_can_write_any_amount_while_its_listener_is_paused(rig, node, runner):
    runner.stop()
    runner.start(stdout=subprocess.PIPE)
    job = runner.begin_job().admit()
    rig.cli("hold", "a", "--timeout", "0")
    assert job.completed().status == 0 and runner.state() == "T"
    print("head -c 20M /dev/zero", file=job.orders)
    job.end()
    assert runner.listener.wait(20) == -signal.SIGINT


@pytest.mark.parametrize("command", ["configure", "remove", "--version"])
def test_config_sh_is_not_taken_for_the_listener(rig, runner, command):
    rig.cli("hold", "a", expect=0)
    # The stand-in is a shell, so a command is a script to it, and --version would end it.
    (runner.directory / command).write_text("read\n")
    arguments = ["--noprofile", "-c", "read"] if command == "--version" else [command]
    other = rig.spawn(runner.directory / "bin/Runner.Listener", *arguments, cwd=runner.directory,
                      stdin=subprocess.PIPE)
    rig.reload()
    assert rig.check().runner("a")["listener_pid"] is None
    rig.cli("hold", "a", expect=0)
    assert other.poll() is None and rig.status().runner("a")["state"] == "withdrawn"


def test_twin_is_reported_and_a_hold_ends_both(rig, runner):
    twin = rig.spawn(runner.directory / "bin/Runner.Listener", "-c", "read", stdin=subprocess.PIPE)
    assert f"(pids {runner.listener.pid} and {twin.pid})" in rig.until_finding(
        "runner.service", "warn")["message"]
    rig.cli("hold", "a", expect=0)
    assert (runner.listener.poll(), twin.poll()) == (-signal.SIGINT, -signal.SIGINT)


def test_listener_that_ignores_the_interrupt_is_terminated(rig, node, runner):
    print("trap '' INT", file=runner.listener.stdin, flush=True)
    runner.begin_job().end()
    rig.cli("hold", "a", expect=0)
    assert runner.listener.wait(1) == -signal.SIGTERM


def test_listener_that_is_acquiring_is_spared_beyond_the_quiet_time(rig, node, runner):
    log = runner.directory / "_diag/Runner_1.log"
    log.parent.mkdir()
    log.write_text("[time INFO CredentialManager] Creating type OAuth\n")
    print(f"exec 8>>{log}", file=runner.listener.stdin, flush=True)
    wait_until(lambda: os.path.exists(f"/proc/{runner.listener.pid}/fd/8"))
    log.with_name("Runner_2.log").write_text("from `config.sh --version`\n")
    rig.cli("hold", "a", "--timeout", "2s", expect=1)
    os.utime(log, (time.time() - 121,) * 2)
    rig.cli("hold", "a", expect=0)
    assert runner.listener.wait(1) == -signal.SIGINT


@pytest.mark.parametrize("finished, status", [(True, 0), (False, 1)])
def test_listener_that_polls_again_after_a_job_needs_no_quiet_time(rig, runner, finished, status):
    before, job = "1" * 36, "2" * 36
    (runner.directory / "_diag").mkdir()
    (runner.directory / "_diag/Runner_1.log").write_text(
        f"[t INFO JobDispatcher] Job request 0 for plan {before} job {job} received.\n"
        f"[t INFO JobDispatcher] Job request {before} processed succeed.\n"
        f"[t INFO JobDispatcher] Start renew job request 0 for job {job}.\n" +
        f"[t INFO JobDispatcher] finish job request for job {job} with result\n" * finished +
        "[t INFO BrokerMessageListener] Continue to get messages with new status.\n")
    rig.configure("[local]\nquiet_time = 30s")
    rig.reload()
    rig.cli("hold", "a", "--timeout", "20s" if finished else "1s", expect=status)


@pytest.mark.parametrize("end", ["kill_daemon", "stop_daemon"])
def test_daemon_that_goes_leaves_no_listener_paused(rig, node, runner, end):
    pause_in_completed_hook(rig, node, runner)
    getattr(rig, end)()
    wait_until(lambda: runner.state() == "S")


@pytest.mark.parametrize("by_thaw", [True, False])
def test_listener_left_paused_by_a_total_crash_is_found(rig, node, runner, by_thaw):
    pause_in_completed_hook(rig, node, runner)
    rig.daemon.send_signal(signal.SIGSTOP)
    for child in rig.daemon_children():
        os.kill(child, signal.SIGKILL)
    rig.kill_daemon()
    assert runner.state() == "T"
    if by_thaw:
        subprocess.run([rig.bin / "runner-healthd", "--thaw", "--state-dir", rig.state_dir],
                       check=True)
    else:
        rig.configure("[daemon]\nmode = observe")
        rig.start_daemon()
    wait_until(lambda: runner.state() == "S")


def test_completed_hook_from_a_step_pauses_nothing(rig, node, runner):
    job = runner.begin_job()
    job.started()
    node.gpus[0].set_on_bus(False)
    rig.until_verdict("unhealthy")
    assert job.step('bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"').status == 0
    assert runner.state() == "S" and rig.status().runner("a")["state"] == "busy"


def test_restart_is_refused_where_nothing_would_start_the_runner_again(rig, runner):
    assert "no unit" in rig.cli("restart", "a", expect=2).stderr
    assert rig.status().runner("a")["state"] == "idle"


def test_runner_that_is_only_watched_is_never_signalled(rig, node, runner):
    watched = rig.add_runner("b", section="enrolled = no", ROCR_VISIBLE_DEVICES="0").start()
    rig.reload()
    node.gpus[0].set_on_bus(False)
    rig.until_state("a", "withdrawn")
    assert watched.state() == "S" and rig.status().runner("b")["state"] == "idle"
    assert "not enrolled" in rig.cli("restart", "b", expect=2).stderr


@pytest.mark.parametrize("on_unknown, state", [("withdraw", "withdrawn"), ("ignore", "idle")])
def test_verdict_that_stays_unknown(rig, node, runner, on_unknown, state):
    rig.configure(f"[daemon]\nunknown_limit = 0\non_unknown = {on_unknown}\n[disk /nonexistent]")
    rig.reload()
    rig.until_verdict("unknown")
    assert rig.cli("wait", "a", "--timeout", "0").returncode == (state == "withdrawn")
    rig.until_state("a", state)


def test_hold_lets_the_running_job_finish_and_refuses_a_later_one(rig, node, runner):
    job = runner.begin_job()
    assert "stays in force" in rig.cli("hold", "--timeout", "200ms", expect=1).stderr
    assert job.started().status == 0
    job.completed()
    job.end()
    rig.cli("hold", expect=0)
    rig.configure("[local]\nenabled = no")
    rig.reload()
    runner.stop()
    assert "held for maintenance" in runner.start().begin_job().started().output


@pytest.mark.root
def test_a_jobs_user_may_read_but_change_nothing(rig, node):
    job = rig.add_runner("a", uid=UID).start().begin_job()
    rig.add_runner("b", uid=UID).start()
    rig.add_runner("c", uid=UID + 1).start()
    rig.start_daemon()
    program = f"{rig.bin}/runner-health"
    for command in "hold", "hold a", "release a", "clear", "restart a", "ignore gpu.open --for 1h":
        result = job.step(f"{program} {command}")
        assert (result.status, result.output) == (2, "runner-health: only root may do that\n")
    assert job.step(f"{program} status").status == 0

    def post(route, name, detach=""):
        return job.step(f"{detach} curl -s -o /dev/null -w '%{{http_code}}' --unix-socket "
                        f"{rig.socket} -d '{{\"runner\": \"{name}\"}}' http://localhost{route} "
                        "| cat").output
    for route in "/v1/jobs/started", "/v1/jobs/completed":
        assert [post(route, "b"), post(route, "c"), post(route, "c", "setsid -f")] == ["403"] * 3
    assert post("/v1/jobs/started", "a") == "200"
