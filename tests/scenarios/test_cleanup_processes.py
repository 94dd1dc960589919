"""What happens to the processes and VRAM that a job leaves."""


import os
import shutil
import signal

from pathlib import Path

import pytest

from sim.node import GIB
from sim.runner import is_alive
from support.waiting import wait_until

DEAF = "bash -c 'trap \"\" TERM; exec sleep 600'"


def slow_to_stop(folder):
    """It winds down only when the test lets it."""
    return (f"bash -c 'trap \"touch {folder}/asked; until [ -e {folder}/go ]; do sleep 0.02; done; "
            "exit\" TERM; echo -n server >/proc/$$/comm; while :; do read -t 0.02 <> <(:); done'")


@pytest.fixture
def pair(rig, node):
    rig.configure("[cleanup]\ngrace = 20s")
    runners = [rig.add_runner(name, ROCR_VISIBLE_DEVICES=devices).start()
               for name, devices in (("a", "0,1"), ("b", "2,3"))]
    rig.start_daemon()
    return runners


def reconfigure(rig, text):
    rig.configure(text)
    rig.reload()


def test_orphan_test_processes_are_ended_and_named_in_their_jobs_log(rig, node, pair):
    job = pair[0].begin_job().admit()
    orphan, child, plain = job.spawn(detached=True), job.spawn(), job.spawn(detached=True)
    rig.occupy(node.gpus[0], orphan, 168 * GIB)
    rig.occupy(node.gpus[1], child, 4 * GIB)

    output = job.completed().output
    assert not any(map(is_alive, (orphan, child, plain))) and is_alive(job.pid)
    assert (f"process {orphan} (sleep) with 168 GiB of VRAM: ended on SIGTERM "
            "(it has the job's tracking id)") in output
    assert "healthy after the job" in output and "::" not in output and "held by" not in output
    assert "left something behind" in job.summary.read_text()
    assert f"process {plain} (sleep) of run 101: ended on SIGTERM" in rig.log.read_text()


def test_killing_by_name_would_hit_the_neighbours(rig, node, pair):
    ours, theirs = (runner.begin_job().admit() for runner in pair)
    spared = [theirs.spawn(), theirs.spawn(detached=True), rig.spawn("sleep", "600").pid]
    node.gpus[0].hold(spared[1], 16 * GIB)
    doomed = ours.spawn(detached=True)
    output = ours.finish()
    assert not is_alive(doomed) and all(map(is_alive, spared))
    assert "of the live job on runner b, which was not given this GPU" in output
    assert all(is_alive(runner.listener.pid) for runner in pair) and is_alive(theirs.pid)


def test_job_cannot_have_a_neighbours_processes_ended_by_claiming_its_tracking_id(rig, pair):
    theirs = pair[1].begin_job(RUNNER_TRACKING_ID="github_theirs")
    forger = pair[0].begin_job(RUNNER_TRACKING_ID="github_theirs")
    theirs.admit()
    victim = theirs.spawn(detached=True)
    forger.admit().finish()
    assert is_alive(victim)


def test_strangers_process_on_the_gpu_is_reported_and_left(rig, node, pair):
    job = pair[0].begin_job().admit()
    stranger = rig.spawn("sleep", "600", env={"RUNNER_TRACKING_ID": "github_elsewhere"})
    node.gpus[0].hold(stranger.pid, 50 * GIB)
    assert f"50 GiB held by pid {stranger.pid}" in job.finish()
    rig.until_verdict("unhealthy")
    assert stranger.poll() is None


def test_hard_kill_comes_only_after_the_grace_period(rig, node, pair):
    job = pair[0].begin_job().admit()
    pid = job.spawn(True, slow_to_stop(job.files), "server")
    freed = rig.occupy(node.gpus[0], pid, 160 * GIB, steps=10)
    finish = job.begin('bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"')
    wait_until(lambda: "cleaning up" in finish.output.read_text() if finish.output.exists() else 0)
    assert (job.files / "asked").exists() and is_alive(pid)
    (job.files / "go").touch()
    assert "(server) with 160 GiB of VRAM: ended on SIGTERM" in finish().output
    assert freed.wait(20)
    job.end()

    reconfigure(rig, "[cleanup]\ngrace = 200ms")
    job = pair[0].begin_job().admit()
    rig.occupy(node.gpus[0], job.spawn(True, DEAF), 8 * GIB)
    assert "killed, since SIGTERM did not end it" in job.finish()


def test_no_grace_is_spent_on_one_that_ignores_sigterm_and_has_no_gpu(rig, pair):
    reconfigure(rig, "[cleanup]\ngrace = 10min")
    job = pair[0].begin_job().admit()
    deaf, stopped = job.spawn(True, DEAF), job.spawn(detached=True)
    os.kill(stopped, signal.SIGSTOP)
    output = job.finish()
    assert f"{deaf} (sleep): killed" in output and f"{stopped} (sleep): ended on SIGTERM" in output


def test_ownerless_vram_gets_one_bounded_wait_and_then_takes_the_runner_out(rig, node, pair):
    reconfigure(rig, "[local]\nquiet_time = 100ms\n[daemon]\nlatch_after = 1s")
    job = pair[0].begin_job().admit()
    node.gpus[0].leak(28 * GIB)
    assert "no process holds it" in job.finish()
    report = rig.until(lambda report: report.runner("a")["state"] == "withdrawn"
                       and report.finding("gpu.memory", "fail")["latched"])
    assert "reboot" in report.finding("gpu.memory", "fail")["advice"]
    assert report.runner("b")["state"] == "idle"
    record = rig.until_records("--type", "job")[0]
    assert (record["outcome"], record["leftovers"][0]["kind"]) == ("leaked", "vram")


def test_post_job_hook_never_runs(rig, node, pair):
    job = pair[0].begin_job().admit()
    pid = job.spawn(True, slow_to_stop(job.files), "server")
    rig.occupy(node.gpus[0], pid, 100 * GIB)
    os.kill(job.pid, signal.SIGKILL)
    wait_until((job.files / "asked").exists)

    following = pair[0].begin_job()
    finish = following.begin_started()
    wait_until(lambda: finish.output.exists() and "being cleaned up" in finish.output.read_text())
    (job.files / "go").touch()
    assert finish().status == 0 and not is_alive(pid) and is_alive(following.pid)
    record = rig.until_records("--type", "job")[0]
    assert (record["outcome"], record["hook_missed"]) == ("leaked", True)


@pytest.mark.parametrize("known", [True, False])
def test_job_that_ended_while_the_daemon_was_away_is_cleaned_up(rig, pair, known):
    job = pair[0].begin_job().admit()
    old = job.spawn(detached=True)
    rig.stop_daemon()
    job.end()
    if not known:
        shutil.rmtree(rig.state_dir)
    new = pair[0].begin_job().spawn(detached=True)
    rig.start_daemon()
    wait_until(lambda: not is_alive(old))
    assert rig.until_records()[0]["leftovers"][0]["action"] == "cleaned" and is_alive(new)


def test_cleanup_does_not_fail_on_processes_already_dead(rig, node, pair):
    job = pair[0].begin_job().admit()
    dead = job.spawn(detached=True)
    node.gpus[0].hold(dead, 0)
    os.kill(dead, signal.SIGKILL)
    output = job.succeed().finish()
    assert "clean: job" in output and "::" not in output and not job.summary.exists()


@pytest.mark.root
def test_reused_pid_is_not_signalled(rig, node, pair):
    """The pid changes hands between SIGTERM and SIGKILL, while another uses up the grace."""
    reconfigure(rig, "[cleanup]\ngrace = 3s")
    job = pair[0].begin_job().admit()
    pid, deaf = job.spawn(detached=True), job.spawn(True, DEAF)
    node.gpus[0].hold(deaf, 1 << 20)
    node.gpus[1].hold(pid, 1 << 20)
    finish = job.begin('bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"')
    wait_until(lambda: not Path(f"/proc/{pid}").exists())

    def take_pid():
        Path("/proc/sys/kernel/ns_last_pid").write_text(str(pid - 1))
        process = rig.spawn("sleep", "600")
        return process if process.pid == pid else None
    heir = wait_until(take_pid)
    assert f"{deaf} (sleep) with 1 MiB of VRAM: killed" in finish().output
    job.end()
    rig.until_records("--type", "job")
    assert heir.poll() is None


def test_completed_hook_from_a_step_ends_nothing(rig, pair):
    job = pair[0].begin_job().admit()
    server = job.spawn(detached=True)
    job.step('bash "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"\n'
             'curl -s --unix-socket "$RUNNER_HEALTH_SOCKET" -d {} http://x/v1/jobs/completed\n'
             'RUNNER_GPU_ENV_FILE=exported exec bash "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"')
    assert is_alive(server)


@pytest.mark.parametrize("setting, action, words", [
    ("[daemon]\nmode = observe", "would_clean", "would be cleaned, but for observe mode"),
    ("[cleanup]\nprocesses = no", "left", "left, since [cleanup] processes is no")])
def test_remedy_that_may_not_act_says_so_once_and_acts_when_it_may(rig, pair, setting, action,
                                                                   words):
    reconfigure(rig, setting)
    job = pair[0].begin_job().admit()
    pid = job.spawn(detached=True)
    assert words in job.finish()
    pair[0].begin_job().admit().finish()
    records = rig.until_records(count=2)
    assert [[item["action"] for item in each["leftovers"]] for each in records] == [[action], []]
    assert is_alive(pid)

    reconfigure(rig, "[daemon]\nmode = enforce\n[cleanup]\nprocesses = yes")
    if action == "would_clean":
        rig.cli("clean", expect=0)
    wait_until(lambda: not is_alive(pid))


def test_gpu_mode_and_a_runner_that_is_not_enrolled(rig, node, pair):
    watched = rig.add_runner("c", section="", ROCR_VISIBLE_DEVICES="4").start()
    reconfigure(rig, "[cleanup]\nprocesses = gpu")
    for runner in pair[0], watched:
        job = runner.begin_job().admit()
        cache, server = job.spawn(detached=True), job.spawn(detached=True)
        rig.occupy(node.gpus[0], server, GIB)
        job.finish()
        assert is_alive(cache) and is_alive(server) == (runner is watched)


@pytest.mark.parametrize("name", [b"##[error]x", b"\n::set-env x", b"```\n# [a](b)",
                                  b"\x1b[2J\xff\xfe"])
def test_process_name_stays_text_everywhere(rig, pair, name):
    job = pair[0].begin_job().admit()
    (job.files / "named").mkdir()
    shutil.copy(shutil.which("sleep"), bytes(job.files / "named") + b"/" + name)
    job.spawn(True, f"{job.files}/named/* 600", name)
    output = job.finish()
    assert all(line.startswith("runner-health: ") and "##[" not in line
               for line in output.splitlines())
    fenced = job.summary.read_text().split("```text\n")[1].splitlines()
    assert fenced[-1] == "```" and all(line.startswith("| ") for line in fenced[:-1])
    what = rig.until_records()[0]["leftovers"][0]["what"]
    for text in output, "".join(fenced), what, rig.cli("history").stdout, rig.log.read_text():
        assert "(" + "".join(chr(c) if 32 <= c < 127 else "?" for c in name) in text.replace(
            "## [", "##[")


@pytest.mark.parametrize("untracked", ["RUNNER_TRACKING_ID=", "-u RUNNER_TRACKING_ID"])
def test_server_that_a_job_keeps_stays_unless_it_holds_a_gpu(rig, node, pair, untracked):
    job = pair[0].begin_job().admit()
    cache, model = (job.spawn(True, f"env {untracked} sleep 600") for _ in range(2))
    rig.occupy(node.gpus[0], model, 90 * GIB)
    output = job.finish()
    assert f"process {model} (sleep) with 90 GiB of VRAM: ended" in output
    assert "clean: job" in pair[0].begin_job().admit().finish()
    assert is_alive(cache) and f"process {cache} " not in output


def test_process_that_the_operator_names_stays_with_its_children(rig, node, pair):
    reconfigure(rig, "[cleanup]\nkeep_processes = scc*, a-very-long-server-name")
    job = pair[0].begin_job().admit()
    for name in "sccache", "a-very-long-server-name":
        shutil.copy(shutil.which("bash"), job.files / name)
    kept = [job.spawn(True, f"{job.files}/{name} -c 'sleep 600; :'", name[:15])
            for name in ("sccache", "a-very-long-server-name")]
    children = Path(f"/proc/{kept[0]}/task/{kept[0]}/children")
    kept.append(int(wait_until(children.read_text)))
    doomed = job.spawn(detached=True)
    node.gpus[0].hold(kept[1], 50 * GIB)
    assert "50 GiB of VRAM: left, since [cleanup] keep_processes names it" in job.finish()
    assert all(map(is_alive, kept)) and not is_alive(doomed)
    assert rig.until_records("--type", "job")[0]["outcome"] == "leaked"
