"""workspace.owner, and giving the workspace back."""

import json
import os
import stat
import subprocess

import pytest

from support.waiting import wait_until

pytestmark = pytest.mark.root
CI = 4000


def make(path, uid=0):
    """A file, and folders above it that belong to `uid` too."""
    for folder in reversed([parent for parent in path.parents if not parent.exists()]):
        folder.mkdir()
        os.chown(folder, uid, uid)
    path.touch()
    os.chown(path, uid, uid)
    return path


def owners(folder):
    return {path.lstat().st_uid for path in (folder, *folder.rglob("*"))}


@pytest.fixture
def runner(rig, node):
    runner = rig.add_runner(uid=CI).start()
    runner.work, runner.outside = runner.directory / "_work", rig.folder / "outside"
    make(runner.outside / "deep/secret")
    return runner


@pytest.mark.parametrize("uid", [0, 1001], ids=["root", "a container's user"])
def test_dot_directories_of_another_user_are_found_and_given_back(rig, runner, uid):
    cache = make(runner.work / "project/project/.cache/pip/.wheel", uid).parents[1]
    finding = rig.check().finding("workspace.owner", "warn")
    assert f"2 folders, such as {cache} of uid {uid}" in finding["message"]

    rig.start_daemon()
    wait_until(lambda: owners(cache) == {CI})
    rig.until_finding("workspace.owner", "ok")
    job = runner.begin_job().admit()
    make(cache / "again/file", uid)
    make(cache / "loose", uid)
    assert "other users' files in the workspace: 3 given back" in job.finish()
    assert owners(cache) == {CI} and (cache / "loose").stat().st_gid == CI


def test_nothing_that_is_only_reached_from_the_workspace_is_touched(rig, runner):
    rig.start_daemon()
    job = runner.begin_job().admit()
    for folder in runner.work, make(runner.work / "roots/file").parent:
        (folder / "link").symlink_to(runner.outside)
        (folder / "file-link").symlink_to(runner.outside / "deep/secret")
        os.link(make(runner.outside / folder.name), folder / "hard")
        os.mknod(folder / "device", stat.S_IFCHR, os.makedev(1, 3))
        (folder / "bound").mkdir()
        (folder / "bound-file").touch()
        for source, name in ("deep", "bound"), ("deep/secret", "bound-file"):
            subprocess.run(["mount", "--bind", runner.outside / source, folder / name], check=True)
            rig.cleanups.callback(subprocess.run, ["umount", folder / name], check=True)
    setuid = make(runner.work / "setuid")
    setuid.chmod(0o4755)

    assert "4 hard links and devices left" in job.finish()
    assert owners(runner.outside) == {0} and (runner.work / "device").stat().st_uid == 0
    assert [(runner.work / name).lstat().st_uid for name in ("link", "roots/file")] == [CI, CI]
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
    names = [runner.work / f"swap{number}" for number in range(8)]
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
        witness = make(runner.work / "witness")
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
    path = make(real / "roots/file")
    job.finish()
    assert path.stat().st_uid == CI


def test_large_tree_is_given_back_whole(rig, runner):
    rig.start_daemon()
    job = runner.begin_job().admit()
    for number in range(6000):
        make(runner.work / f"tree/{number % 3}/{number % 7}/{number}", 1001 * (number % 2))
    job.finish()
    wait_until(lambda: owners(runner.work / "tree") == {CI})

    job = runner.begin_job().admit()
    late = make(runner.work / "tree/2/6/deep/er/late")
    job.finish()
    assert rig.until_records("--type", "job", count=2)[1]["outcome"] == "leaked"
    assert late.stat().st_uid == CI


def test_what_a_dying_job_writes_is_given_back_before_the_next_is_let_in(rig, runner):
    rig.configure("[cleanup]\nprocesses = yes")
    rig.start_daemon()
    job = runner.begin_job().admit()
    job.spawn(True, f"bash -c 'trap \"until [ -e {runner.work}/roots/late ]; do sleep 0.02; done; "
              "exit\" TERM; echo -n writer >/proc/$$/comm; while read -t 0.02 <> <(:) || :; do :; "
              "done'", "writer")
    job.end()
    finish = runner.begin_job().begin_started()
    wait_until(lambda: finish.output.exists() and "cleaned up" in finish.output.read_text())
    late = make(runner.work / "roots/late")
    assert finish().status == 0 and owners(late.parent) == {CI}


@pytest.mark.parametrize("setting", ["[daemon]\nmode = observe", "[cleanup]\nworkspace = no"])
def test_workspace_is_only_reported_where_we_may_not_act(rig, runner, setting):
    rig.configure(setting)
    rig.start_daemon()
    job = runner.begin_job().admit()
    path = make(runner.work / "roots/file")
    job.finish()
    rig.until_finding("workspace.owner", "warn")
    assert rig.until_records("--type", "cleanup")[0]["leftovers"][0]["kind"] == "workspace"
    assert path.stat().st_uid == 0
