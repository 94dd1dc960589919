"""Finished jobs' files in /dev/shm, /tmp and the checkouts, on small disks with the default limits:
a disk of 100 MiB fails below 5."""

import ctypes
import mmap
import os
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from sim import strain
from sim.node import MIB
from sim.runner import let_file_clock_catch_up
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


def advice(report):
    return " ".join(finding["advice"] for finding in report.findings(status="fail"))


def until_said(rig, words):
    rig.until(lambda report: words in advice(report))


def run_job(runner, script):
    job = runner.begin_job().admit()
    result = job.step(f"sleep 0.02; {script}")
    assert result.status == 0, result.output
    return job.finish()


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
    write(job, shm, model=30)
    job.step(f"sleep 0.02; mkdir {shm}/ray; cd {shm}/ray; seq 20400 | xargs touch")
    job.finish()
    assert runner.begin_job().started().status == 0
    assert names(shm) == ["model"]


@pytest.mark.parametrize("makes_room", [True, False])
def test_linked_file_makes_room_only_if_all_its_names_go(rig, shm, makes_room):
    rig.configure("" if makes_room else "[cleanup]\nkeep_paths = /dev/shm/cache")
    run_job(start(rig)[0], f"cd {shm}; mkdir cache venv; echo >note; "
                           "head -c 97M /dev/zero >cache/lib.so; ln cache/lib.so venv")
    if not makes_room:
        until_said(rig, "[cleanup] keep_paths names it")
    assert names(shm) == (["note"] if makes_room else
                          ["cache", "cache/lib.so", "note", "venv", "venv/lib.so"])


def test_folder_goes_whole_with_its_small_files_and_dead_sockets(rig, shm):
    job = start(rig)[0].begin_job().admit()
    write(job, shm, venv__lib__torch=97, venv__cfg=0)
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(f"{shm}/venv/socket")
    os.lchown(shm / "venv/socket", CI, CI)
    job.finish()
    assert names(shm) == []


def test_one_file_that_no_job_made_keeps_its_whole_folder(rig, shm):
    runner = start(rig)[0]
    plant(shm / "older", 1, CI)
    time.sleep(0.05)  # A job's start is known only to a tick.
    run_job(runner, f"cd {shm}; mkdir data; mv older data; head -c 97M /dev/zero >data/big")
    until_said(rig, "/dev/shm/data (98 MiB in 2 files), since no finished job made all of it")
    assert names(shm) == ["data", "data/big", "data/older"]


LISTENER = "import socket, sys; s = socket.socket(socket.AF_UNIX); s.bind(sys.argv[1]); input()"


@pytest.mark.parametrize("script, why", [
    ("cd {0}/sub", "a process is using it"), ("exec 3<{0}/sub", "a process is using it"),
    ("exec 3<{0}/sub/small", "a process is using it"),
    (f"exec setpriv --reuid={CI} /usr/bin/python3 -c '{LISTENER}' {{0}}/sub/socket",
     "a process is using it"),
    ("mount --bind {0}/sub /mnt", "it is mounted"), ("mount -t tmpfs x {0}/sub", "it is mounted"),
    ("mount -t overlay x /mnt -o lowerdir={0}/sub:/media", "a process is using it")],
    ids=["working directory", "open folder", "open file", "listening socket", "mounted elsewhere",
         "mounted on", "layer"])
def test_folder_stays_whole_while_a_part_is_in_use_in_another_namespace(rig, shm, script, why):
    job = start(rig)[0].begin_job().admit()
    write(job, shm, data__sub__small=0)
    user = rig.spawn("unshare", "-m", "sh", "-c", f"{script.format(shm / 'data')} && exec cat",
                     stdin=subprocess.PIPE)
    wait_until(lambda: (shm / "data/sub/socket").exists()
               or Path(f"/proc/{user.pid}/comm").read_text() == "cat\n")
    write(job, shm, data__big=98)
    job.finish()
    until_said(rig, why)
    assert {"data/big", "data/sub/small"} <= set(names(shm))
    user.kill()
    wait_until(lambda: names(shm) == [])


def test_nothing_goes_while_a_neighbour_has_a_job_and_status_names_it(rig, shm):
    first, second = start(rig)
    run_job(first, f"head -c 50M /dev/zero >{shm}/model")
    live = second.begin_job().admit()
    write(live, shm, output=47)
    until_said(rig, "Making room in /dev/shm waits for the job on runner b to end.")
    assert "waits for the job on runner b" in rig.cli("status", expect=1).stdout
    assert names(shm) == ["model", "output"]
    live.finish()
    assert names(shm) == ["output"]


def test_job_in_its_started_hook_does_not_keep_the_disk_full(rig, shm):
    rig.configure("[daemon]\ninterval = 1h")
    first, second = start(rig)
    run_job(first, f"head -c 50M /dev/zero >{shm}/old")
    plant(shm / "theirs", 47)
    second.begin_job().admit()
    assert names(shm) == ["theirs"]


@pytest.mark.parametrize("mode, waits", [(0o700, False), (0o1777, True)])
def test_tmpdir_waits_only_for_jobs_that_can_reach_it(rig, node, mode, waits):
    rig.mount_tmpfs(own := rig.folder / "tmpdir", f"size=100m,mode={mode:o},uid={CI}")
    neighbour = rig.add_runner("z", uid=OTHER, ROCR_VISIBLE_DEVICES="7").start()
    runner = start(rig, 1, TMPDIR=f"{own}/")[0]
    theirs = neighbour.begin_job().admit()
    run_job(runner, f"head -c 98M /dev/zero >{own}/core")
    if waits:
        until_said(rig, "waits for the job on runner z")
        theirs.finish()
        wait_until(lambda: not names(own))
    assert names(own) == []


def test_what_is_made_while_the_daemon_is_away_is_no_jobs(rig, node, shm):
    job = start(rig)[0].begin_job().admit()
    (job.temp / "slow.sh").write_text("trap '' TERM; exec sleep 600")
    slow = job.spawn(detached=True, command=f"bash {job.temp}/slow.sh")
    rig.occupy(node.gpus[0], slow, 50 << 30)
    job.end()
    rig.until(lambda report: not report.runner("a")["busy"])
    rig.stop_daemon()
    os.kill(slow, signal.SIGKILL)
    let_file_clock_catch_up()
    plant(shm / "dataset", 98, CI)
    rig.start_daemon()
    rig.until_records("--type", "job")
    until_said(rig, "/dev/shm/dataset (98 MiB), since no finished job made all of it")
    assert names(shm) == ["dataset"]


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
    until_said(rig, "waits for the job on runner z")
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
    until_said(rig, "waits for the job on runner b")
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
        assert ("[cleanup] shm is no" if setting else "[cleanup] shm = all") in advice(rig.status())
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
        until_said(rig, "waits for the job on runner a")
        assert self.built(runner) == ["first", "second", "third"]

    def test_one_that_a_service_has_mounted_stays_whole_and_is_named_only_to_its_user(
            self, rig, runner):
        rig.configure(f"[cleanup]\nkeep_paths = {runner.work}/second/second/build, "
                      f"{runner.work}/third")
        rig.reload()
        service = rig.spawn("unshare", "-m", "sh", "-c",
                            f"mount --bind {runner.work}/first/first/build /mnt && exec sleep 600")
        wait_until(lambda: Path(f"/proc/{service.pid}/comm").read_text() == "sleep\n")
        plant(runner.work / "cache/more", 15)
        until_said(rig, f"the checkout {runner.work}/first (20 MiB), since it is mounted")
        assert self.built(runner) == ["first", "second", "third"]
        said = rig.cli("status", user=OTHER).stdout
        assert "something of runner a (20 MiB)" in said and "first" not in said

    def test_job_in_its_started_hook_gets_an_empty_checkout_to_run_in(self, rig, runner):
        rig.configure(f"[daemon]\ninterval = 1h\n[cleanup]\nkeep_paths = {runner.work}/[st]*")
        rig.reload()
        rig.cli("release", expect=0)
        plant(runner.work / "cache/more", 15)
        job, folder = runner.begin_job(), runner.work / "first/first"
        result = job.run(f"""bash -c 'cd {folder}; bash "$ACTIONS_RUNNER_HOOK_JOB_STARTED"'""")
        assert result.status == 0, result.output
        assert names(folder) == [] and folder.stat().st_uid == CI

    @pytest.mark.parametrize("setting", ["checkouts = no", "keep_paths = {}"])
    def test_none_goes_against_the_operators_word(self, rig, runner, setting):
        rig.configure("[cleanup]\n" + setting.format(runner.work))
        rig.reload()
        plant(runner.work / "cache/more", 15)
        until_in_vain(rig)
        assert self.built(runner) == ["first", "second", "third"]


def test_file_that_was_written_to_after_its_job_stays(rig, shm):
    runner, = start(rig, 1)
    run_job(runner, f"echo >{shm}/notes")
    rig.until_records("--type", "job", count=1)
    time.sleep(0.05)  # A file's clock lags by a tick.
    with open(shm / "notes", "ab") as notes:
        notes.write(bytes(98 * MIB))
    wait_until(lambda: "written to outside a job" in rig.cli("status").stdout)
    assert names(shm) == ["notes"]


def test_nothing_goes_beside_a_refused_job_since_its_last_steps_still_run(rig, shm):
    first, second = start(rig)
    run_job(first, f"head -c 50M /dev/zero >{shm}/model")
    rig.cli("hold", "b", expect=0)
    job = second.begin_job()
    assert job.started().status == 1
    plant(shm / "theirs", 47)
    wait_until(lambda: "waits for the job on runner b" in rig.cli("status").stdout)
    assert names(shm) == ["model", "theirs"]
    job.finish()
    wait_until(lambda: os.listdir(shm) == ["theirs"])


def test_runners_tmpdir_is_emptied_and_stays_though_a_job_made_it(rig, shm):
    runner, = start(rig, 1, TMPDIR=f"{shm}/ci")
    run_job(runner, f"mkdir {shm}/ci; head -c 30M /dev/zero >{shm}/ci/x")
    plant(shm / "theirs", 68)
    wait_until(lambda: "removed" in rig.log.read_text())
    assert names(shm) == ["ci", "theirs"]
