"""A runner's .env, and finding runners."""

import os

import pytest


def append(runner, line):
    with open(runner.directory / ".env", "ab") as file:
        file.write(line + b"\n")


@pytest.mark.parametrize("line, words", [
    (b"export A=1", '"export" as part of the name'), (b"A = 1", "odd characters"),
    (b"  A=1", "odd characters"), (b'A="1"', "keeps the quotes"), (b"A=1 # why", "comment"),
    (b"A=1 ", "spaces around the value"), (b"PATH=$PATH:/x", "expands neither"),
    (b"A: 1", "ignores this line"), (b"ROCR_VISIBLE_DEVICES=", "every GPU")])
def test_line_that_misleads_is_named(rig, node, line, words):
    runner = rig.add_runner()
    append(runner, line)
    finding = rig.check().finding("runner.env", "warn", f"{runner.directory}/.env:4")
    assert words in finding["message"]


def test_comments_are_fine_and_no_secret_is_shown(rig, node):
    runner = rig.add_runner()
    append(runner, b"# note\n#A=1\n\nPROXY=http://u:pa$$word@h")
    assert rig.check().finding("runner.env")["status"] == "ok"
    append(runner, b'TOKEN="hunter2"\nhunter2')
    report = rig.check()
    assert len(report.findings("runner.env", "warn")) == 2 and "hunter2" not in str(report)


@pytest.mark.parametrize("hook, words", [
    ("/nonexistent/hook.sh", "No such file"), ("/bin/true", "must end in"), ("/a.sh ", "space")])
def test_hook_that_would_fail_every_job(rig, node, hook, words):
    rig.add_runner(ACTIONS_RUNNER_HOOK_JOB_COMPLETED=hook)
    assert words in rig.check().finding("runner.env", "fail")["message"]


@pytest.mark.parametrize("name, value, words", [
    ("DAEMON_MODE", "observe", "only root"), ("JOB_DOCKER_FLAGS", "--privileged", "only root"),
    ("JOB_HELP_URL", "https://a.example", "only root"), ("RUNNER_GPUS", "0", "only root"),
    ("CHECKS_GPU_MEMORY", "off", "only root"), ("GPU_COUNT", "many", "whole number"),
    ("GPU_CONT", "8", "RUNNER_HEALTH_GPU_COUNT")])
def test_env_may_set_only_its_own_expectations(rig, node, name, value, words):
    rig.add_runner(**{f"RUNNER_HEALTH_{name}": value})
    report = rig.check()
    assert words in report.finding("runner.env", "warn")["message"]
    assert "--privileged" not in report.runner("a")["env"]["GPU_FLAG"]
    assert (report["mode"], len(report.runner("a")["gpus"])) == ("enforce", 8)


@pytest.mark.parametrize("spoil, status, words", [
    (os.mkfifo, "fail", "Not a regular file"),
    (lambda path: path.symlink_to("/dev/zero"), "fail", "Not a regular file"),
    (lambda path: path.write_bytes(b"A=1\n" * 300000), "unknown", "limit of 1 MiB"),
    (lambda path: path.write_bytes("A=1\n".encode("utf-16-be")), "fail", "cannot start")])
def test_env_that_cannot_be_read(rig, node, spoil, status, words):
    path = rig.add_runner().directory / ".env"
    path.unlink()
    spoil(path)
    assert words in rig.check().finding("runner.env", status)["message"]


@pytest.mark.root
def test_env_is_read_as_the_runners_user(rig, node):
    path = rig.add_runner(uid=4200).directory / ".env"
    secret = rig.folder / "secret"
    secret.write_text("GPU_FLAG=hunter2\n")
    secret.chmod(0o600)
    path.unlink()
    path.symlink_to(secret)
    report = rig.check()
    assert "Permission denied" in report.finding("runner.env", "fail")["message"]
    assert "hunter2" not in str(report)


def test_our_settings_apply_at_once_and_the_runners_own_after_a_restart(rig, node):
    rig.leave_listeners_running()
    runner = rig.add_runner("a", ROCR_VISIBLE_DEVICES="0").start()
    rig.add_runner("b", ROCR_VISIBLE_DEVICES="1")
    rig.start_daemon()
    runner.set_env(RUNNER_HEALTH_GPU_ARCH="gfx950")
    report = rig.until_verdict("unhealthy")
    assert report.verdicts() == {"a": "unhealthy", "b": "healthy"}
    assert report.findings("runner.env", "warn") == []

    runner.set_env(RUNNER_HEALTH_GPU_ARCH=None, ROCR_VISIBLE_DEVICES="5")
    assert "not been restarted" in rig.until_finding("runner.env", "warn")["message"]
    assert rig.status().runner("a")["gpus"] == [node.gpus[0].address]
    runner.stop()
    runner.start()
    rig.until(lambda report: report.runner("a")["gpus"] == [node.gpus[5].address] and
              report.runner("a")["state"] == "idle" and not report.findings("runner.env", "warn"))


def test_job_gets_the_gpus_in_force_though_the_file_changed_before_we_looked(rig, node):
    runner = rig.add_runner(ROCR_VISIBLE_DEVICES="0").start()
    runner.set_env(ROCR_VISIBLE_DEVICES="5,6")
    rig.start_daemon()
    assert "renderD128 " in runner.begin_job().started().variables["GPU_FLAG"]


def test_running_listener_is_found_with_no_config(rig, node):
    runner = rig.add_runner(rig.folder.name, section=None, ROCR_VISIBLE_DEVICES="3").start()
    found = rig.check().runner(rig.folder.name)
    assert (found["directory"], found["listener_pid"], found["enrolled"], found["gpus"]) == (
        str(runner.directory), runner.listener.pid, False, [node.gpus[3].address])


def test_runner_configured_through_a_link_is_not_found_twice(rig, node):
    runner = rig.add_runner(section=None).start()
    (rig.folder / "link").symlink_to(runner.directory)
    rig.configure(f"[runner linked]\ndirectory = {rig.folder}/link/")
    assert [r["name"] for r in rig.check()["runners"]
            if r["listener_pid"] == runner.listener.pid] == ["linked"]


@pytest.mark.root
def test_check_without_root_gives_no_all_clear_for_runners_that_it_cannot_see(rig, node):
    rig.add_runner(uid=4200, section=None).start()
    rig.config.parent.chmod(0o755)
    rig.prefix = ["setpriv", "--reuid=4288", "--regid=4288", "--clear-groups"]
    assert rig.check().finding("gpu.access", "unknown")["advice"] == "Run as root."
