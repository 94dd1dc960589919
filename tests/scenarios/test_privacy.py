"""What a job's user can and cannot learn, on a node that runners of two users share."""

import json
import os

import pytest

from sim.node import GIB
from support.waiting import wait_until

pytestmark = pytest.mark.root
PRIVATE = {"GITHUB_REPOSITORY": "example/unannounced", "GITHUB_WORKFLOW": "unannounced",
           "GITHUB_JOB": "unannounced"}


@pytest.fixture
def pair(rig, node):
    return [rig.add_runner(name, uid=4200 + i, ROCR_VISIBLE_DEVICES=str(i)).start()
            for i, name in enumerate("ab")]


def as_user(rig, runner, *arguments, **options):
    return rig.cli(*arguments, user=runner.uid, group=runner.uid, extra_groups=[], **options)


def test_names_of_jobs_are_only_for_root_and_the_runners_own_user(rig, pair):
    rig.start_daemon()
    job = pair[0].begin_job(**PRIVATE).admit()
    (pair[0].directory / "_work/unannounced").mkdir()
    (pair[0].directory / "_work/unannounced/roots").touch()
    job.step("cp /bin/sleep $RUNNER_TEMP/unannounced")
    job.spawn(True, f"{job.temp}/unannounced 600", "unannounced")
    job.finish()
    rig.until_records("--type", "job")
    rig.until_finding("workspace.owner", "warn")
    pair[0].begin_job(**PRIVATE).admit()
    wait_until(lambda: "unannounced" in (rig.state_dir / "state.json").read_text())

    for arguments in ("history",), ("history", "--json"), ("status", "--json"):
        assert "unannounced" in rig.cli(*arguments).stdout
        assert "unannounced" in as_user(rig, pair[0], *arguments).stdout
        assert "unannounced" not in as_user(rig, pair[1], *arguments).stdout
    seen = json.loads(as_user(rig, pair[1], "history", "--json").stdout)
    assert seen["summary"]["jobs"]["leaked"] == 1
    assert not json.loads(as_user(rig, pair[1], "history", "--json", "--repo",
                                  "example/unannounced").stdout)["records"]
    found = pair[1].begin_job().admit().step(
        f"grep -rls unannounced {rig.state_dir} {rig.socket}.json")
    assert found.output == ""


def test_files_of_an_earlier_release_become_roots(rig, node):
    rig.state_dir.mkdir()
    files = [rig.state_dir / name for name in ("state.json", "history.jsonl", "history.1.jsonl")]
    for path in files:
        path.write_text('{"version": 1}' * path.name.startswith("state"))
        path.chmod(0o644)
    rig.start_daemon()
    assert [path.stat().st_mode & 0o777 for path in files] == [0o600] * 3


@pytest.mark.parametrize("daemon", ["running", "stopped"])
def test_jobs_user_can_ask_though_the_config_is_closed(rig, node, pair, daemon):
    rig.configure("[gpu]\nvram_held_above = 100GiB\n[webhook]\nurl = http://127.0.0.1:9/SECRETPATH")
    node.gpus[1].leak(50 * GIB)
    rig.start_daemon()
    wait_until((rig.folder / "api.sock.json").exists)
    commands = [(command, "--sysroot", rig.sysroot, "--runner", pair[1].directory)
                for command in ("check", "env")]
    if daemon == "running":
        commands += [("status", "b"), ("wait", "b"), ("env", "b")]
    else:
        rig.stop_daemon()
    for command in commands:
        result = as_user(rig, pair[1], *command, expect=0)
        assert "SECRETPATH" not in result.stdout + result.stderr
    assert "Permission denied" in as_user(rig, pair[1], "config", expect=2).stderr
    assert pair[1].begin_job().step(f"grep -rls SECRETPAT[H] {rig.folder}").output == ""


@pytest.mark.parametrize("setting", ["[webhook]\nsecret_file", "[webhook]\nurl_file",
                                     "[github]\ntoken_file", "[github]\napp_key_file"])
@pytest.mark.parametrize("mode, group, reader", [(0o644, 0, "any user"),
                                                 (0o640, 4201, "the jobs of runner b")])
def test_secret_that_a_job_can_read_is_a_problem(rig, pair, setting, mode, group, reader):
    path = rig.write_secret("secret", "http://127.0.0.1:9/")
    rig.configure(f"{setting} = {path}")
    path.chmod(mode)
    os.chown(path, 0, group)
    complaint = f"{reader} can read {path}"
    assert complaint in rig.cli("config", "--check", expect=2).stderr
    rig.start_daemon()
    rig.until(lambda report: complaint in str(report["problems"]))
    path.chmod(0o600)
    rig.cli("config", "--check", expect=0)
    rig.until(lambda report: complaint not in str(report["problems"]))


@pytest.mark.parametrize("line", ["url = http://127.0.0.1:9/T0", "proxy = http://u:p@127.0.0.1:9"])
def test_config_with_a_secret_must_be_closed(rig, pair, line):
    rig.configure(f"[webhook]\n{line}")
    rig.cli("config", "--check", expect=0)
    rig.config.parent.chmod(0o755)
    assert f"any user can read {rig.config}" in rig.cli("config", "--check", expect=2).stderr
