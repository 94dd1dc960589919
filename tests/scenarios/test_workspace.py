"""workspace.owner, and giving the workspace back."""

import json
import os
import stat
import struct

import subprocess

import pytest


from support.waiting import wait_until

pytestmark = pytest.mark.root
CI = 4000


def make(path, uid=0, mode=0o644):
    """A file, and folders above it that belong to `uid` too."""
    for folder in reversed([parent for parent in path.parents if not parent.exists()]):
        folder.mkdir()
        os.chown(folder, uid, uid)
    path.touch(mode)
    os.chown(path, uid, uid)
    return path


def deny_reading(path):
    """user::rw-, user:CI:---, group::r--, mask::r--, other::r--"""
    os.setxattr(path, "system.posix_acl_access", struct.pack(
        "<I" + "HHi" * 5, 2, 1, 6, -1, 2, 0, CI, 4, 4, -1, 16, 4, -1, 32, 4, -1))
    return path


def owners(folder):
    return {path.lstat().st_uid for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def runner(rig, node):
    runner = rig.add_runner(uid=CI).start()
    runner.work, runner.outside = runner.directory / "_work", rig.folder / "outside"
    runner.checkout = runner.work / "project/project"
    make(runner.outside / "deep/secret")
    return runner


@pytest.mark.parametrize("uid", [0, 1001], ids=["root", "a container's user"])
def test_what_a_job_made_is_given_back_and_logged(rig, runner, uid):
    rig.start_daemon()
    job = runner.begin_job().admit()
    cache = make(runner.checkout / ".cache/pip/.wheel", uid).parents[1]
    tool = make(runner.work / "_tool/python/bin", uid)
    cache.chmod(0o700)
    assert "other users' files in the workspace: 5 given back, such as " in job.finish()
    assert owners(runner.work) == {CI} and tool.stat().st_gid == CI
    assert f"{cache} of uid {uid}: given to the runner" in rig.log.read_text()


def test_old_checkout_that_a_container_chowned_is_given_back(rig, runner):
    make(runner.checkout / "src/main.c", CI)
    rig.start_daemon()
    job = runner.begin_job().admit()
    subprocess.run(["chown", "-R", "1000:1000", runner.checkout], check=True)
    job.finish()
    assert owners(runner.work) == {CI}


def test_older_leftovers_are_reported_and_handed_back_only_on_request(rig, runner):
    cache = make(runner.checkout / ".cache/pip/.wheel", 1001).parents[1]
    private = make(runner.checkout / ".cache/token", 1001, 0o600)
    planted = make(runner.work / "hf-cache/model", 3000).parent
    rig.start_daemon()
    finding = rig.until_finding("workspace.owner", "warn")
    assert "`runner-health clean a`" in finding["advice"]
    assert "clean: job" in runner.begin_job().admit().finish() and owners(cache) == {1001}

    plan = rig.cli("clean", "--dry-run", expect=0).stdout
    assert f"would give back {cache} of uid 1001" in plan and owners(cache) == {1001}
    assert f"left {private} of uid 1001: the runner cannot read it" in plan
    assert "a: gave back 3 files and folders in all, and left 1." in rig.cli(
        "clean", "a", expect=0).stdout
    assert owners(cache / "pip") == {CI} and owners(planted) == {3000}
    assert private.stat().st_uid == 1001
    assert rig.until_records("--type", "cleanup")[0]["leftovers"][0]["what"] == (
        f"{cache} of uid 1001")
    assert runner.begin_job().admit().step(f"rm -r {cache}").status == 0


def test_clean_is_for_root_and_spares_a_live_job(rig, runner):
    rig.start_daemon()
    assert "no runner" in rig.cli("clean", "b", expect=2).stderr
    job = runner.begin_job().admit()
    in_use = make(runner.checkout / "build/a.o")
    assert job.step(f"{rig.bin}/runner-health clean").status != 0
    rig.cli("clean", expect=0)
    assert owners(in_use.parent) == {0}


@pytest.mark.parametrize("path", ["hf-cache/model", "project/project/data/set"])
def test_what_is_no_checkout_or_is_kept_stays_its_owners(rig, runner, path):
    rig.configure(f"[cleanup]\nkeep_paths = {runner.work}/*/*/data")
    rig.start_daemon()
    job = runner.begin_job().admit()
    written = make(runner.work / path, 3000)
    assert "clean: job" in job.finish() and owners(written.parent) == {3000}


def test_job_gains_nothing_by_moving_others_files_in(rig, runner):
    secret = make(runner.directory / "token", mode=0o600)
    denied = deny_reading(make(runner.directory / "denied"))
    theirs = make(runner.directory / "theirs/closed/key", 4300).parents[1]
    theirs.chmod(0o777)
    (theirs / "closed").chmod(0o700)
    rig.start_daemon()
    job = runner.begin_job().admit()
    assert job.step(f"mv {secret} {denied} {theirs} {runner.checkout}\n"
                    f"cd {runner.checkout}/theirs; mv closed renamed").status == 0
    job.finish()
    job = runner.begin_job().admit()
    for name in "token", "denied", "theirs/renamed/key":
        assert "Permission denied" in job.step(f"cat {runner.checkout}/{name}").output
    assert job.step(f"rm -f {runner.checkout}/token").status == 0


@pytest.mark.parametrize("uid", [0, 1001], ids=["root", "a container's user"])
def test_access_lists_count_in_a_tree_that_threads_share(rig, runner, uid):
    """Each name is denied in every other folder."""
    paths = [make(runner.checkout / f"{number // 51}/{number % 51}", uid) for number in range(3060)]
    denied = [deny_reading(path) for path in paths[::2]]
    rig.start_daemon()
    rig.cli("clean", expect=0)
    assert [path for path in paths if path.stat().st_uid != CI] == denied


def test_mount_points_that_docker_made_are_no_leak(rig, runner):
    rig.start_daemon()
    job = runner.begin_job().admit()
    for name in "_actions", "_tool", "_temp/_github_home", "_temp/_github_workflow":
        (runner.work / name).mkdir()
    assert "clean: job" in job.finish() and owners(runner.work) == {CI}


def test_nothing_that_is_only_reached_from_the_workspace_is_touched(rig, runner):
    rig.start_daemon()
    job = runner.begin_job().admit()
    for folder in runner.checkout, make(runner.checkout / "roots/file").parent:
        (folder / "link").symlink_to(runner.outside)
        (folder / "file-link").symlink_to(runner.outside / "deep/secret")
        os.link(make(runner.outside / folder.name), folder / "hard")
        os.mknod(folder / "device", stat.S_IFCHR, os.makedev(1, 3))
        (folder / "bound").mkdir()
        (folder / "bound-file").touch()
        for source, name in ("deep", "bound"), ("deep/secret", "bound-file"):
            subprocess.run(["mount", "--bind", runner.outside / source, folder / name], check=True)
            rig.cleanups.callback(subprocess.run, ["umount", folder / name], check=True)
    setuid = make(runner.checkout / "setuid")
    setuid.chmod(0o4755)

    assert "and 4 left as they are" in job.finish()
    assert owners(runner.outside) == {0} and (runner.checkout / "device").stat().st_uid == 0
    assert [(runner.checkout / name).lstat().st_uid for name in ("link", "roots/file")] == [CI, CI]
    assert (setuid.stat().st_uid, setuid.stat().st_mode & stat.S_ISUID) == (CI, 0)


SWAPPER = """
import ctypes, os, sys
swap = ctypes.CDLL(None).renameat2
while True:
    for name in sys.argv[1:]:
        swap(-100, name.encode(), -100, name.encode() + b".evil", 2)
"""


def test_folder_or_file_that_is_swapped_during_the_walk_leads_nowhere(rig, runner):
    rig.start_daemon()
    names = [runner.checkout / f"swap{number}" for number in range(8)]
    for number, path in enumerate(names):
        if number % 2:
            make(path / "deep/secret")
            path.with_suffix(".evil").symlink_to(runner.outside)
        else:
            make(path)
            os.link(runner.outside / "deep/secret", path.with_suffix(".evil"))
    rig.spawn("/usr/bin/python3", "-c", SWAPPER, *names)
    for _ in range(30):
        job = runner.begin_job().admit()
        witness = make(runner.checkout / "witness")
        job.finish()
        assert witness.stat().st_uid == CI and owners(runner.outside) == {0}


@pytest.mark.parametrize("how", ["absolute", "upwards", "link", "itself"])
def test_job_cannot_move_the_workspace_onto_what_is_not_the_runners(rig, runner, how):
    folder = {"absolute": str(runner.outside), "upwards": "../outside", "link": "link/deep",
              "itself": "."}[how]
    (runner.directory / "link").symlink_to(runner.outside)
    roots = make(runner.directory / "roots")
    (runner.directory / ".runner").write_text(json.dumps({"workFolder": folder}))
    rig.start_daemon()
    runner.begin_job().started()
    runner.jobs[0].finish()
    assert owners(runner.outside) == {0} and roots.stat().st_uid == 0
    assert "the workspace is not given back" in rig.log.read_text()


def test_linked_workspace_is_given_back_once_root_names_it(rig, runner):
    real = rig.folder / "big-disk"
    runner.work.rename(real)
    runner.work.symlink_to(real)
    rig.configure(f"workspace = {real}")
    rig.start_daemon()
    job = runner.begin_job().admit()
    path = make(real / "project/project/roots/file")
    job.finish()
    assert path.stat().st_uid == CI


def test_large_tree_is_given_back_whole(rig, runner):
    rig.start_daemon()
    job = runner.begin_job().admit()
    for number in range(6000):
        make(runner.checkout / f"tree/{number % 3}/{number % 7}/{number}", 1001 * (number % 2))
    job.finish()
    wait_until(lambda: owners(runner.checkout / "tree") == {CI})

    job = runner.begin_job().admit()
    late = make(runner.checkout / "tree/2/6/deep/er/late")
    job.finish()
    assert rig.until_records("--type", "job", count=2)[1]["outcome"] == "leaked"
    assert late.stat().st_uid == CI


def test_what_a_dying_job_writes_is_given_back_before_the_next_is_let_in(rig, runner):

    rig.start_daemon()
    job = runner.begin_job().admit()
    job.spawn(True, f"bash -c 'trap \"until [ -e {runner.checkout}/x/late ]; do sleep 0.02; done; "
              "exit\" TERM; echo -n writer >/proc/$$/comm; while read -t 0.02 <> <(:) || :; do :; "
              "done'", "writer")
    job.end()
    finish = runner.begin_job().begin_started()
    wait_until(lambda: finish.output.exists() and "cleaned up" in finish.output.read_text())
    late = make(runner.checkout / "x/late")
    assert finish().status == 0 and owners(late.parent) == {CI}


@pytest.mark.parametrize("setting", ["[daemon]\nmode = observe", "[cleanup]\nworkspace = no"])
def test_workspace_is_only_reported_where_we_may_not_act(rig, runner, setting):
    rig.configure(setting)
    rig.start_daemon()
    job = runner.begin_job().admit()
    path = make(runner.checkout / "roots/file")
    job.finish()
    rig.until_finding("workspace.owner", "warn")
    assert rig.until_records("--type", "cleanup")[0]["leftovers"][0]["kind"] == "workspace"
    assert path.stat().st_uid == 0


def test_files_from_observe_mode_wait_for_clean(rig, runner):
    rig.configure("[daemon]\nmode = observe")
    rig.start_daemon()
    job = runner.begin_job().admit()
    old = make(runner.checkout / "old/file")
    job.finish()
    rig.until_records("--type", "job")
    rig.cli("mode", "enforce", expect=0)
    job = runner.begin_job().admit()
    new = make(runner.checkout / "new/file")
    job.finish()
    wait_until(lambda: new.stat().st_uid != 0)
    assert old.stat().st_uid == 0
    rig.cli("clean", expect=0)
    assert old.stat().st_uid != 0


@pytest.mark.parametrize("uid", [0, 1001], ids=["root", "a container's user"])
def test_handback_that_a_crash_cuts_short_is_finished_by_the_next_daemon(rig, runner, uid):
    rig.start_daemon()
    job, top = runner.begin_job().admit(), runner.checkout / "build"
    for number in range(20000):
        make(top / str(number % 40) / str(number), uid)
    folders = list(top.iterdir())
    finish = job.begin('bash -e "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"')
    wait_until(lambda: any(folder.stat().st_uid != uid for folder in folders), pace=0.001)
    rig.kill_daemon()
    finish()
    job.end()
    assert owners(top) <= {uid, CI}
    rig.start_daemon()
    wait_until(lambda: owners(top) == {CI}, pace=0.2)
