import json
import shutil

import pytest


@pytest.fixture
def runner(rig, node):
    runner = rig.add_runner("mi300-a", section=None)
    runner.variables = {}
    runner.set_env(LANG="C")
    return runner


def snapshot(rig):
    return {path: path.read_bytes() for folder in ("etc", "mi300-a")
            for path in (rig.folder / folder).rglob("*") if path.is_file()}


def run(rig, command, runner, *options):
    return json.loads(rig.cli(command, runner.directory, "--json", *options, expect=0).stdout)


def start_with_its_env(runner):
    lines = (runner.directory / ".env").read_text().splitlines()
    runner.variables = dict(line.split("=", 1) for line in lines if "=" in line)
    return runner.start()


@pytest.mark.parametrize("content", [b"A=1\n", b"\xef\xbb\xbfA=1\r\nB=2\r\n", b""])
def test_enroll_is_idempotent_and_unenroll_undoes_it(rig, runner, content):
    (runner.directory / ".env").write_bytes(content)
    before = snapshot(rig)
    assert run(rig, "enroll", runner)["changed"]
    enrolled = snapshot(rig)
    assert not run(rig, "enroll", runner)["changed"] and snapshot(rig) == enrolled
    report = rig.check()
    assert report.runner("mi300-a")["enrolled"] and report.finding("runner.env")["status"] == "ok"
    assert run(rig, "unenroll", runner)["changed"] and snapshot(rig) == before
    assert not run(rig, "unenroll", runner)["changed"]


def test_lines_added_later_are_kept(rig, runner):
    path = runner.directory / ".env"
    path.write_text("A=1")
    run(rig, "enroll", runner)
    path.write_text(path.read_text().replace("# End", "B=2\n# End") + "C=3\n")
    run(rig, "unenroll", runner)
    assert path.read_text() == "A=1\nB=2\nC=3\n"


def test_existing_hooks_keep_running_and_keep_their_say(rig, runner):
    hook = rig.folder / "theirs.sh"
    hook.write_text('echo theirs; exit "${STATUS-0}"')
    runner.set_env(ACTIONS_RUNNER_HOOK_JOB_STARTED=hook, ACTIONS_RUNNER_HOOK_JOB_COMPLETED=hook)
    rig.start_daemon()
    run(rig, "enroll", runner)
    run(rig, "enroll", runner)
    job = start_with_its_env(runner).begin_job()
    for result in job.started(), job.completed():
        assert result.output.startswith("theirs\nrunner-health: runner mi300-a is healthy")
    job.end()
    job = runner.begin_job(STATUS=7)
    assert (job.started().status, job.completed().status) == (7, 7)


def test_enroll_says_when_a_restart_is_due(rig, runner):
    runner.start()
    rig.check()  # A start time is known only to a clock tick.
    assert "restart is due" in rig.cli("enroll", runner.directory, expect=0).stdout
    runner.stop()
    start_with_its_env(runner)
    assert not run(rig, "enroll", runner)["restart_due"]


def test_section_of_the_operators_own_is_kept(rig, runner):
    rig.configure(f"[runner mine]\ndirectory = {runner.directory}\ngpus = 2\nenrolled = yes")
    assert run(rig, "enroll", runner)["runner"] == "mine"
    run(rig, "unenroll", runner)
    found = rig.check().runner("mine")
    assert (found["enrolled"], found["render_minors"]) == (False, [144])
    run(rig, "enroll", runner)
    assert rig.check().runner("mine")["enrolled"]


def test_bad_input_changes_nothing(rig, runner):
    rig.add_runner("taken")
    (runner.directory / ".env").write_text("A=1\n", encoding="utf-16")
    before = snapshot(rig)
    for arguments, words in (([rig.sysroot], "not a runner's folder"), (["/none"], "No such file"),
                             ([runner.directory, "--name", "taken"], "another runner"),
                             ([runner.directory, "--name", "a b"], "a name has"),
                             ([runner.directory], "not UTF-8")):
        assert words in rig.cli("enroll", *arguments, expect=2).stderr
    assert snapshot(rig) == before


@pytest.mark.root
def test_env_is_written_as_the_runners_user(rig, node):
    runner = rig.add_runner(uid=4200, section=None)
    path, victim = runner.directory / ".env", rig.folder / "victim"
    run(rig, "enroll", runner)
    assert path.stat().st_uid == 4200
    victim.write_text("root's\n")
    path.unlink()
    path.symlink_to(victim)
    assert "Permission denied" in rig.cli("enroll", runner.directory, expect=2).stderr
    assert victim.read_text() == "root's\n"


def test_runner_whose_folder_is_gone_can_be_unenrolled(rig, runner):
    run(rig, "enroll", runner)
    shutil.rmtree(runner.directory)
    assert [run(rig, "unenroll", runner)["changed"] for _ in range(2)] == [True, False]
    assert rig.check()["runners"] == []


def test_unit_of_another_runner_is_refused(rig, runner):
    rig.add_runner("b", section="unit = b.service")
    assert "runner b" in rig.cli("enroll", runner.directory, "--unit", "b.service", expect=2).stderr


def test_all_enrolls_what_it_finds_in_the_mode_and_says_what_it_cannot_protect(rig, runner):
    other = rig.add_runner("other", section=None)
    (other.directory / ".runner").write_text(json.dumps(
        {"agentName": "other", "workFolder": str(rig.folder / "scratch")}))
    assert "no runner was found" in rig.cli("enroll", "--all", expect=1).stderr
    for each in runner, other:
        each.start()
    rig.start_daemon()
    said = rig.cli("enroll", "--all", "--mode", "warn", expect=0).stdout
    assert said.count("It has no unit") == 2 and "you must restart it between jobs" in said
    assert said.count(f"set workspace = {rig.folder}/scratch") == 1
    report = rig.status()
    assert report["mode"] == "warn" and [each["enrolled"] for each in report["runners"]] == [1, 1]
    assert not [finding for finding in report.troubles() if "runner-health" in finding["advice"]]


@pytest.mark.root
def test_runner_whose_container_lacks_our_hooks_is_left_as_it_is(rig, runner):
    runner.start(prefix=["unshare", "-m", "sh", "-c",
                         f'mount -t tmpfs empty {rig.bin} && exec "$@"', "sh"])
    before = snapshot(rig)
    assert rig.cli("enroll", runner.directory, expect=2).stderr.endswith(
        f": -v {rig.bin}:{rig.bin}:ro\n")
    assert snapshot(rig) == before
