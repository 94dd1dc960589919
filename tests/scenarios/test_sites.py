"""site.NAME: the operator's own commands."""

import os

import pytest

from sim.runner import is_alive
from support.waiting import wait_until


@pytest.fixture
def notes(rig, node):
    """A folder in which commands leave word, whoever they run as."""
    folder = rig.folder / "notes"
    folder.mkdir()
    folder.chmod(0o777)
    return folder


def add_site(rig, name, script, settings=""):
    (rig.folder / f"{name}.sh").write_text(script)
    rig.configure(f"[site {name}]\ncommand = sh {rig.folder}/{name}.sh\n{settings}")


@pytest.mark.parametrize("script, status, words", [
    ("echo 'OK - fine|time=1s'; echo more", "ok", "OK - fine"), ("exit 1", "warn", "status 1"),
    ("echo broken >&2; exit 2", "fail", "broken"), ("exit 3", "unknown", "status 3"),
    ("/nonexistent", "unknown", "status 127"), ("kill -ABRT $$", "fail", "status 134"),
    ("yes | head -c 9000000", "ok", "y")])
def test_nagios_exit_codes(rig, node, script, status, words):
    add_site(rig, "test", script)
    finding = rig.check().finding("site.test", status, "node")
    assert finding["message"] == words or (status != "ok" and words in finding["message"])


def test_name_resolution_that_fails_only_warns(rig, node):
    add_site(rig, "dns", "echo 'Temporary failure in name resolution'; exit 2")
    rig.configure("[checks]\nsite.dns = warn")
    report = rig.check()
    assert "name resolution" in report.finding("site.dns", "warn", "node")["message"]
    assert report["verdict"] == "healthy"
    assert rig.check("--only", "gpu").findings("site.dns") == []


@pytest.mark.root
@pytest.mark.parametrize("settings, words", [
    ("", "nobody"), ("user = daemon", "daemon"), ("user = nosuch", 'as user "nosuch"')])
def test_command_runs_as_its_user_with_none_of_our_environment(rig, node, settings, words):
    add_site(rig, "who", 'echo "$(id -un)$SIM_SYSROOT"', settings)
    message = rig.check().finding("site.who")["message"]
    assert words in message and str(rig.sysroot) not in message


def test_gpu_that_enumerates_well_but_cannot_run_a_kernel(rig, node, notes):
    script = (f'[ "$ROCR_VISIBLE_DEVICES $RUNNER_GPU_ADDRESS" = "3 {node.gpus[3].address}" ] || '
              f"exit 0; setsid sleep 600 & echo $! >>{notes}/pids; wait")
    add_site(rig, "kernel", script, "when = idle\ntimeout = 2s")
    rig.add_runner("a", ROCR_VISIBLE_DEVICES="2,3")
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="4")
    assert {finding["status"] for finding in rig.check().findings("site.kernel")} == {"skip"}

    report = rig.check("--only", "site.kernel")
    finding = report.finding("site.kernel", "fail", node.gpus[3].address)
    assert "did not finish within 2 s" in finding["message"]
    assert report.verdicts() == {"a": "unhealthy", "b": "healthy"}
    assert not any(is_alive(int(pid)) for pid in (notes / "pids").read_text().split())


def test_gpu_test_gives_way_to_a_job_and_its_memory_is_no_fault(rig, notes):
    gpu = rig.node.gpus[0]
    add_site(rig, "burn", f'[ "$ROCR_VISIBLE_DEVICES" != 0 ] || {{ echo $$ >{notes}/pid; '
             "exec sleep 600; }", "when = idle\ntimeout = 1h")
    rig.configure("[job]\nwait = 1min")
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    rig.start_daemon()
    pid = int(wait_until(lambda: (notes / "pid").exists() and (notes / "pid").read_text()))
    gpu.hold(pid, 100 << 30)
    assert rig.until(lambda report: report["gpus"][0]["vram_used_bytes"] > 1 << 30).troubles() == []

    finish = runner.begin_job().begin_started()
    wait_until(lambda: not is_alive(pid))
    rig.node.release(pid)
    assert finish().status == 0
    assert rig.status().finding("site.burn", subject=gpu.address)["status"] == "skip"


def test_failing_command_refuses_jobs_until_ignored_or_well(rig, node, notes):
    rig.leave_listeners_running()
    add_site(rig, "flag", f"[ -e {notes}/well ] || exit 2", "interval = 1h")
    runner = rig.add_runner().start()
    rig.start_daemon()
    rig.until_verdict("unhealthy")
    assert "Cause: site.flag" in runner.begin_job().started().output
    rig.cli("ignore", "site.flag", "--for", "1h", expect=0)
    assert rig.status()["verdict"] == "healthy"
    rig.cli("ignore", "site.flag", "--for", "0", expect=0)
    rig.until_verdict("unhealthy")
    (notes / "well").touch()
    rig.until_verdict("healthy")


def test_command_runs_after_each_job(rig, node, notes):
    add_site(rig, "count", f"echo >>{notes}/runs; wc -l <{notes}/runs", "after_job = yes")
    runner = rig.add_runner().start()
    rig.start_daemon()
    rig.until_finding("site.count", "ok")
    job = runner.begin_job()
    job.started()
    job.end()
    rig.until(lambda report: report.finding("site.count")["message"] == "2")


def test_withdrawn_runner_returns_only_after_a_fresh_pass(rig, node, notes):
    os.mkfifo(notes / "answer")
    (notes / "answer").chmod(0o666)
    add_site(rig, "proof", f'exit "$(cat {notes}/answer)"', "before_return = yes\ninterval = 1h")
    rig.add_runner().start()
    rig.start_daemon()
    (notes / "answer").write_text("0")
    rig.until_finding("site.proof", "ok")

    rig.cli("hold", "a", expect=0)
    rig.cli("release", "a", expect=0)
    assert "must pass first" in rig.cli("wait", "a", "--timeout", "0", expect=1).stderr
    (notes / "answer").write_text("1")
    rig.until_finding("site.proof", "warn", "node")
    rig.cli("wait", "a", "--timeout", "0", expect=1)
    (notes / "answer").write_text("0")
    rig.cli("wait", "a", "--timeout", "20s", expect=0)


def test_gpu_test_does_not_hide_held_memory(rig, node):
    node.gpus[0].leak(150 << 30)
    add_site(rig, "burn", "sleep 600", "when = idle")
    rig.start_daemon()
    rig.until_finding("gpu.memory", "fail", node.gpus[0].address)


SLOW_TO_END = ("trap 'touch {0}/asked; until [ -e {0}/go ]; do sleep 0.02; done; exit' TERM\n"
               "setsid sleep 600 & echo $! >{0}/child.new; mv {0}/child.new {0}/child; wait")


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_job_is_admitted_only_once_the_test_has_left_its_gpu(rig, notes, mode):
    add_site(rig, "gpu", "[ $ROCR_VISIBLE_DEVICES = 0 ] || exit 0\n" + SLOW_TO_END.format(notes),
             f"when = idle\n[daemon]\nmode = {mode}")
    ours, theirs = (rig.add_runner(name, ROCR_VISIBLE_DEVICES=str(i)).start()
                    for i, name in enumerate("ab"))
    rig.start_daemon()
    wait_until((notes / "child").exists)
    job = ours.begin_job()
    finish = job.begin(
        f"""bash -c 'bash "$ACTIONS_RUNNER_HOOK_JOB_STARTED" && test -e {notes}/go'""")
    wait_until((notes / "asked").exists)
    theirs.begin_job().admit()
    (notes / "go").touch()
    assert finish().status == 0


@pytest.mark.parametrize("change", ["removed", "replaced"])
def test_command_that_leaves_the_config_is_ended_whole_and_its_result_dropped(rig, notes, change):
    add_site(rig, "test",
             f"[ -e {notes}/ran ] || exec touch {notes}/ran\n" + SLOW_TO_END.format(notes),
             "interval = 100ms")
    rig.start_daemon()
    rig.until_finding("site.test", "ok")
    wait_until((notes / "child").exists)
    child, supervisor = int((notes / "child").read_text()), min(rig.daemon_children())
    if change == "removed":
        rig.config.write_text(rig.config.read_text().split("[site test]")[0])
    else:
        rig.configure("command = sleep 600")
    rig.reload()
    wait_until((notes / "asked").exists)
    (notes / "go").touch()
    wait_until(lambda: not is_alive(child) and supervisor not in rig.daemon_children())
    assert rig.status().findings("site.test", "ok") == []


@pytest.mark.parametrize("claim, why", [
    ("hold", "it is held"), ("process", "a process is using a GPU"),
    ("hold of its runner", "its runner is held")])
def test_idle_command_stays_off_a_gpu_that_is_held_or_in_use(rig, node, notes, claim, why):
    gpu = node.gpus[3]
    rig.add_runner(ROCR_VISIBLE_DEVICES="3")
    rig.start_daemon()
    if claim == "process":
        gpu.hold(rig.spawn("sleep", "600").pid, 1 << 20)
    else:
        rig.cli("hold", *(["--gpu", gpu.address] if claim == "hold" else ["a"]), expect=0)
    add_site(rig, "burn", f"touch {notes}/$RUNNER_GPU_ADDRESS", "when = idle")
    rig.reload()
    report = rig.until(lambda report: len(report.findings("site.burn", "ok")) == 7)
    assert why in report.finding("site.burn", "skip", gpu.address)["message"]
    assert not (notes / gpu.address).exists()


def test_hold_of_a_gpu_returns_only_once_the_command_has_left_it(rig, node, notes):
    add_site(rig, "burn", f"echo $$ >{notes}/$RUNNER_GPU_ADDRESS; exec sleep 600", "when = idle")
    rig.start_daemon()
    held, other = (int(wait_until(lambda path=notes / gpu.address: path.exists()
                                  and path.read_text())) for gpu in node.gpus[:2])
    rig.cli("hold", "--gpu", node.gpus[0].address, expect=0)
    assert not is_alive(held) and is_alive(other)
