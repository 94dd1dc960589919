"""Finished jobs' files in /dev/shm, /tmp and the checkouts, on small disks with the default limits:
a disk of 100 MiB fails below 5."""

import ctypes
import mmap
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from sim import strain
from sim.node import MIB
from support.rig import Rig
from support.waiting import wait_until

pytestmark = pytest.mark.root
CI, OTHER = 4200, 4300
IN_VAIN = "would not lift it above [disk] fail_below"
CLONE_NEWNS = 0x20000


@pytest.fixture
def shm(rig, node):
    path = node.root / "dev/shm"
    rig.mount_tmpfs(path, "size=100m,nr_inodes=20k,mode=1777")
    return path


def start(rig, count=2, **variables):
    rig.leave_listeners_running()  # These have no unit by which they could come back.

    runners = [rig.add_runner("abcdefgh"[i], uid=CI, ROCR_VISIBLE_DEVICES=str(i), **variables)
               .start() for i in range(count)]
    rig.start_daemon()
    rig.until_verdict("healthy")
    return runners


def write(job, folder, **sizes):
    """In MiB. A name's double underscore stands for a slash."""
    for name, size in sizes.items():
        path = folder / name.replace("__", "/")
        result = job.step(f"sleep 0.02; mkdir -p {path.parent}; head -c {size}M /dev/zero >{path}")
        assert result.status == 0, result.output


def plant(path, size, uid=OTHER):
    path.write_bytes(bytes(size * MIB))
    os.chown(path, uid, uid)


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def until_in_vain(rig):
    wait_until(lambda: IN_VAIN in rig.log.read_text(), explain=rig.log.read_text)


def test_nothing_is_removed_while_there_is_room(rig, shm):
    job = start(rig)[0].begin_job().admit()
    write(job, shm, dataset=80, joblib__x=10)
    assert "/dev/shm/dataset (80 MiB): left, since there is room" in job.finish()
    assert names(shm) == ["dataset", "joblib", "joblib/x"]


def test_neighbours_many_files_do_not_hide_a_jobs_own(rig, shm):
    job = start(rig)[0].begin_job().admit()
    for number in range(5000):
        plant(shm / str(number), 0)
        if number == 2500:
            write(job, shm, own=1)
    assert "/dev/shm/own (1 MiB)" in job.finish()


def test_one_jobs_folder_takes_no_runner_out_and_no_more_goes_than_is_needed(rig, shm):
    plant(shm / "older", 10, CI)
    # A round that saw the full disk in mid-job would make the outcome "fault".
    rig.configure("[daemon]\ninterval = 1h")
    runners = start(rig, 8)
    job = runners[0].begin_job().admit()
    write(job, shm, small=1, medium=12, joblib__deep__x=75)
    output = job.finish()
    assert "/dev/shm/joblib: 1 file of 75 MiB removed" in output and "leaked: job" in output
    assert names(shm) == ["medium", "older", "small"]
    assert [runner.begin_job().started().status for runner in runners] == [0] * 8


def test_many_small_files_give_their_inodes_back(rig, shm):
    runner = start(rig)[0]
    job = runner.begin_job().admit()
    job.step(f"sleep 0.02; mkdir {shm}/ray; cd {shm}/ray; seq 20400 | xargs touch")
    job.finish()
    assert runner.begin_job().started().status == 0
    assert len(names(shm)) > 10000


MAPPER = ("import ctypes, os, sys; fd = os.open(sys.argv[1], os.O_RDONLY); ctypes.CDLL(None).mmap("
          f"0, 4096, 1, {mmap.MAP_SHARED}, fd, 0); os.close(fd); print(flush=True); input()")


def test_what_is_in_use_kept_or_only_linked_to_stays(rig, shm):
    rig.configure("[cleanup]\nkeep_paths = /dev/shm/kept-*")
    outside = rig.folder / "outside"
    outside.mkdir(0o777)
    outside.chmod(0o777)
    job = start(rig)[0].begin_job().admit()
    job.step(f"ln -s {outside} {shm}/link")
    write(job, shm, opened=30, mapped=30, link__big=64, unused=8, **{"kept-1__x": 30})
    mapper = rig.spawn("/usr/bin/python3", "-c", MAPPER, shm / "mapped", stdin=subprocess.PIPE,
                       stdout=subprocess.PIPE)
    mapper.stdout.readline()
    with open(shm / "opened"):
        job.finish()
    assert names(shm) == ["kept-1", "kept-1/x", "link", "mapped", "opened"]
    assert names(outside) == ["big"]


def test_nothing_goes_in_vain(rig, shm):
    job = start(rig)[0].begin_job().admit()
    write(job, shm, small=2)
    plant(shm / "theirs", 97)
    job.finish()
    until_in_vain(rig)
    assert names(shm) == ["small", "theirs"]


@pytest.mark.parametrize("section", ["enrolled = yes", None], ids=["enrolled", "unknown to us"])
def test_file_that_may_be_a_live_jobs_waits_for_that_job(rig, shm, section):
    neighbour = rig.add_runner("z", uid=CI, section=section, ROCR_VISIBLE_DEVICES="7").start()
    ours = start(rig, 1)[0].begin_job().admit()
    theirs = neighbour.begin_job()
    if section:
        theirs.admit()
    write(theirs, shm, between_steps=98)
    ours.finish()
    until_in_vain(rig)
    assert names(shm) == ["between_steps"]
    if section:
        theirs.finish()
        wait_until(lambda: names(shm) == [])


def test_live_jobs_file_stays_when_the_clock_steps_back(rig, shm):
    dials = strain.attach(rig)
    first, second = start(rig)
    job = first.begin_job().admit()
    dials.clock_sec = 600
    job.finish()
    rig.until_records("--type", "job")
    live = second.begin_job().admit()
    dials.clock_sec = 0
    write(live, shm, between_steps=98)
    until_in_vain(rig)
    assert names(shm) == ["between_steps"]


@pytest.mark.parametrize("setting, ipc, goes", [
    ("", "host", True), ("", "private", False), ("shm = all", "private", True),
    ("shm = no", "host", False)])
def test_another_users_file_goes_if_a_container_of_the_job_could_have_made_it(
        rig, shm, setting, ipc, goes):
    rig.configure(f"[cleanup]\n{setting}")
    engine = rig.add_engine()
    job = start(rig, DOCKER_HOST=engine.host)[0].begin_job().admit()
    engine.add_container("tests", job.labels, process=rig.spawn("sleep", "600"),
                         HostConfig={"IpcMode": ipc})
    plant(shm / "nccl-AbCdEf", 98, 0)
    job.finish()
    if not goes:
        until_in_vain(rig)
    assert names(shm) == ["nccl-AbCdEf"] * (not goes)


@pytest.mark.parametrize("vanishes", [True, False])
@pytest.mark.parametrize("is_marked", [True, False])
def test_strangers_container_proves_nothing_about_roots_files(rig, shm, vanishes, is_marked):
    engine = rig.add_engine()
    job = start(rig, DOCKER_HOST=engine.host)[0].begin_job().admit()
    labels = job.labels if is_marked else {}
    plant(shm / "of-root", 98, 0)
    if vanishes:
        engine.note_vanished(labels)
    else:
        engine.add_container("tests", labels, process=rig.spawn("sleep", "600"),
                             HostConfig={"IpcMode": "host"})
    job.finish()
    if not is_marked:
        until_in_vain(rig)
    assert names(shm) == ["of-root"] * (not is_marked)


@pytest.mark.parametrize("mode", ["warn", "off", "ignored"])
def test_nothing_goes_for_a_disk_that_takes_no_runner_out(rig, shm, mode):
    rig.configure("" if mode == "ignored" else f"[checks]\ndisk.space = {mode}")
    runner = start(rig)[0]
    if mode == "ignored":
        rig.cli("ignore", "disk.space", "--for", "1h", expect=0)
    job = runner.begin_job().admit()
    write(job, shm, big=98)
    job.finish()
    runner.begin_job().admit().finish()
    assert names(shm) == ["big"]


def test_observe_mode_removes_nothing(rig, shm):
    rig.configure("[daemon]\nmode = observe")
    job = start(rig)[0].begin_job().admit()
    write(job, shm, big=98)
    job.finish()
    assert rig.until_records("--type", "cleanup")[0]["leftovers"][0]["action"] == "would_clean"
    assert names(shm) == ["big"]


@pytest.fixture
def rig_with_own_tmp(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/var/tmp")
    with Rig() as rig:
        rig.simulate()
        assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
        rig.mount_tmpfs(Path("/tmp"), "size=100m,mode=1777")
        yield rig


def test_core_file_in_tmp(rig_with_own_tmp):
    rig, tmp = rig_with_own_tmp, Path("/tmp")
    plant(tmp / "operators", 40, CI)
    runners = start(rig)
    job = runners[0].begin_job().admit()
    write(job, tmp, core=58)
    assert "/tmp/core: 1 file of 58 MiB removed" in job.finish()
    assert names(tmp) == ["operators"] and runners[1].begin_job().started().status == 0


class TestCheckouts:
    @pytest.fixture
    def runner(self, rig, node):
        """Three checkouts of 20 MiB, used in the order of their names, and a planted cache."""
        rig.mount_tmpfs(rig.folder / "a", "size=100m,mode=755")
        runner = start(rig, 1)[0]
        runner.work = runner.directory / "_work"
        (runner.work / "cache").mkdir()
        os.chown(runner.work / "cache", CI, CI)
        plant(runner.work / "cache/model", 20, CI)
        for name in "first", "second", "third":
            job = self.begin_job(runner, name)
            write(job, runner.work / name / name, build__o=20)
            job.finish()
        return runner

    def begin_job(self, runner, name):
        return runner.begin_job(GITHUB_WORKSPACE=runner.work / name / name).admit()

    def built(self, runner):
        return sorted(path.parts[-3] for path in runner.work.glob("*/*/build/o"))

    def test_least_recently_used_goes_first(self, rig, runner):
        job = self.begin_job(runner, "first")
        write(job, runner.work / "first/first", more=15)
        assert self.built(runner) == ["first", "second", "third"]
        job.finish()
        assert self.begin_job(runner, "third") and self.built(runner) == ["first", "third"]
        assert (runner.work / "cache/model").exists()
        assert f"the checkout {runner.work}/second" in rig.log.read_text()

    def test_none_goes_under_a_live_job(self, rig, runner):
        write(self.begin_job(runner, "first"), runner.work / "first/first", more=15)
        until_in_vain(rig)
        assert self.built(runner) == ["first", "second", "third"]

    @pytest.mark.parametrize("setting", ["checkouts = no", "keep_paths = {}"])
    def test_none_goes_against_the_operators_word(self, rig, runner, setting):
        rig.configure("[cleanup]\n" + setting.format(runner.work))
        rig.reload()
        plant(runner.work / "cache/more", 15)
        until_in_vain(rig)
        assert self.built(runner) == ["first", "second", "third"]
